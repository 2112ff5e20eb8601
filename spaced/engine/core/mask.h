#ifndef MASK_H
#define MASK_H

/*
 * Making clients' text fit to keep and to show.  What has a secret's shape, and
 * what keyd finds to be a configured secret, becomes "***".  Only then is a
 * string cut and made printable, so that neither step can disguise a secret.
 */

#include <jansson.h>

#include "ipc/peer.h"

#define MASK_SHOWN_MAX 4096 /* of a string's bytes */

/* It owns masked. */
typedef void mask_fn(void *arg, json_t *masked);

/*
 * Mask each string in value, which is used up and may be NULL.  An array of
 * strings is read as a command.  Callers are answered in the order in which
 * they asked, and perhaps before this returns.
 */
void mask_json(json_t *value, mask_fn *fn, void *arg);

/* Anybody's bytes as they are, for mask_json() alone.  null for NULL. */
json_t *mask_string(const char *s);

/* The handler of KEYD_FOUND, and what to call if keyd has gone. */
int mask_found(void *arg, struct msg *msg);
void mask_abandon(void);

#endif
