#ifndef ETCD_H
#define ETCD_H

/*
 * etcd, through its JSON gateway.  Keys are given as formats, and lie beneath
 * /CLUSTER/1/, where 1 is the version of all that follows:
 *
 *	nodes/NODE		its address and load
 *	alive/NODE		its instance, for as long as its lease lasts
 *	sandboxes/ID		the node that has its entry
 *	held/NODE/ID		the registry entry (registry.h)
 *	names/CLIENT/NAME	the sandbox's id
 *	owned/CLIENT/ID		empty; counted for the client's limit
 *
 * Every json_t that is passed in is released, except a reply.
 */

#include <jansson.h>

#include "base/log.h"
#include "ipc/attr.h"

/*
 * A request's callback runs once, from the event loop.  After an error the
 * request may yet take effect, and without one it may have been made twice.
 */
typedef void etcd_fn(void *arg, json_t *reply, const char *error);

/* Takes the members' URLs from a CLUSTER_SETUP. */
void etcd_use(const struct attrs *setup);

void etcd_call(const char *path, json_t *request, etcd_fn *fn, void *arg);

/*
 * etcd_run() runs a transaction that etcd_if() has built.  etcd_do() runs an
 * array of operations as one transaction.
 */
void etcd_run(json_t *txn, etcd_fn *fn, void *arg);
void etcd_do(json_t *operations, etcd_fn *fn, void *arg);

/* Builds a transaction from three arrays, of which any may be NULL. */
json_t *etcd_if(json_t *tests, json_t *then, json_t *otherwise);

/*
 * These build a transaction's tests.  An absent key has revision 0, and fails
 * etcd_differs() as well as etcd_equals().
 */
json_t *etcd_is_at(int64_t revision, const char *key, ...) PRINTF_LIKE(2, 3);
json_t *etcd_differs(const char *value, const char *key, ...) PRINTF_LIKE(2, 3);
json_t *etcd_equals(const char *value, const char *key, ...) PRINTF_LIKE(2, 3);

/*
 * These build operations.  A key that ends with a slash stands for all keys
 * beneath it.  etcd_since() gets only the keys that were written after a
 * revision, but its count includes the others.
 */
json_t *etcd_get(const char *key, ...) PRINTF_LIKE(1, 2);
json_t *etcd_since(int64_t revision, const char *key, ...) PRINTF_LIKE(2, 3);
json_t *etcd_count(const char *key, ...) PRINTF_LIKE(1, 2);
json_t *etcd_delete(const char *key, ...) PRINTF_LIKE(1, 2);
json_t *etcd_put(const char *value, const char *key, ...) PRINTF_LIKE(2, 3);
json_t *etcd_put_json(json_t *value, const char *key, ...) PRINTF_LIKE(2, 3);
json_t *etcd_leased(json_t *put, const char *lease);
json_t *etcd_nest(json_t *txn);

#endif
