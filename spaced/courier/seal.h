#ifndef SEAL_H
#define SEAL_H

/* All that is done with the snapshot key. */

#include <stdint.h>

#include "base/buf.h"

#define SEAL_OVERHEAD 48
#define HASH_SIZE     16

struct hash {
	uint8_t bytes[HASH_SIZE];
};

void seal_init(const void *key, size_t len);

/* Without the key, it can be neither guessed nor made to collide. */
struct hash seal_hash(const void *data, size_t len);

/* These add to out.  What is sealed opens only under the same name. */
void seal(struct buf *out, const char *name, const void *data, size_t len);
int unseal(struct buf *out, const char *name, const void *data, size_t len);

/* Likewise, compressed; to at most max bytes again. */
void seal_packed(
    struct buf *out, const char *name, const void *data, size_t len);
int unseal_packed(struct buf *out, const char *name, const void *data,
    size_t len, size_t max);

#endif
