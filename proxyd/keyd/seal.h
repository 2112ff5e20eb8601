#ifndef KEYD_SEAL_H
#define KEYD_SEAL_H

/*
 * Sealing the header values of a narrowing (narrowing.h), so that the engine
 * can store them.  They open only for the same client, hosts and names.
 */

#include "ipc/attr.h"

#define SEAL_KEY_SIZE 32

/*
 * The cluster's key seals if there is one, so that any node can open.  This
 * host's own still opens what it sealed before it joined.
 */
enum { SEAL_SHARED, SEAL_OWN, SEAL_KEYS };

struct seal_key {
	unsigned char bytes[SEAL_KEY_SIZE];
	int is_set;
};

/* From a key file's contents.  Returns -1 if those are too short. */
int seal_key_derive(struct seal_key *key, const struct buf *file);
void seal_key_make(struct buf *file);

/* Add the text that stands for the list's A_SECRETs; none without a key. */
void seal_values(const struct seal_key keys[SEAL_KEYS],
    const struct attrs *list, struct buf *text);

/* Add the A_SECRETs that the list's A_SEALED stands for.  Returns 0 or -1. */
int seal_open(const struct seal_key keys[SEAL_KEYS], const struct attrs *list,
    struct buf *values);

#endif
