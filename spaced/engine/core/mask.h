#ifndef MASK_H
#define MASK_H

/*
 * Making clients' text safe to store and show.  Whatever looks like a secret,
 * or is found by keyd to be a configured secret, becomes "***".  A string is
 * cut and escaped only afterwards, so that neither step can disguise a secret.
 */

#include <jansson.h>

#include "ipc/peer.h"

#define MASK_SHOWN_MAX 4096 /* of a string's bytes */

/* The callback must free masked. */
typedef void mask_fn(void *arg, json_t *masked);

/*
 * Mask each string in value, which is freed and may be NULL.  An array of
 * strings is read as a command.  Callbacks run in the order of the calls, and
 * perhaps before this returns.
 */
void mask_json(json_t *value, mask_fn *fn, void *arg);

/* A JSON string of unchecked bytes, only for mask_json(); null for NULL. */
json_t *mask_string(const char *s);

/* The handler of KEYD_FOUND, and what to call if keyd has gone. */
int mask_found(void *arg, struct msg *msg);
void mask_abandon(void);

#endif
