#ifndef ETCD_REPLY_H
#define ETCD_REPLY_H

/* etcd's reply to a transaction, whose operations are numbered from 0. */

#include <stdint.h>

#include <jansson.h>

#include "base/text.h"

/* A key and its value, as a range operation found them. */
struct etcd_kv {
	char name[NAME_SIZE]; /* the key's last component */
	char text[NAME_SIZE]; /* the value, if it is a name */
	json_t *object;	      /* the value, if an object; the caller frees it */
	int64_t revision, created;
	char lease[NAME_SIZE];
};

int etcd_reply_succeeded(const json_t *reply);
int64_t etcd_reply_revision(const json_t *reply);
int64_t etcd_reply_count(const json_t *reply, size_t operation);
const json_t *etcd_reply_nested(const json_t *reply, size_t operation);

/*
 * Reads the key with that index from an operation's result.  Returns 0, with kv
 * all zeros, if there are no more.
 */
int etcd_reply_kv(
    const json_t *reply, size_t operation, size_t index, struct etcd_kv *kv);

/* Reads a number, which etcd writes as a string. */
int64_t etcd_reply_number(const json_t *object, const char *key);

#endif
