#ifndef SCRUB_H
#define SCRUB_H

/*
 * Finds a sandbox's secrets, however they are spelled: as they are, in hex, in
 * base64 at any alignment, and with any of their bytes escaped for a URL, JSON
 * or HTML.
 */

#include <stddef.h>

#define SCRUB_MASK '*'
#define SCRUB_KEPT 4 /* values remembered under one name */

struct scrub;

/* A process needs one.  It may change while filters use it. */
struct scrub *scrub_new(void);
/* This finds all that base does, now or later, and its own values too. */
struct scrub *scrub_new_over(const struct scrub *base);
void scrub_free(struct scrub *scrub);

/* Earlier values under that name stay, since a server may still hold them. */
void scrub_add(
    struct scrub *scrub, const char *name, const void *secret, size_t len);
/* What a secret was before it was normalized.  These are counted apart. */
void scrub_add_original(
    struct scrub *scrub, const char *name, const void *secret, size_t len);
int scrub_is_empty(const struct scrub *scrub);
/* No spelling of a secret is longer than this. */
size_t scrub_reach(const struct scrub *scrub);

/*
 * Wherever text holds a secret, mask the same bytes of copy.  Returns how many
 * leading bytes are settled; the rest begins as a secret does, and is to be
 * scanned again with what follows.  If last, nothing follows.
 */
size_t scrub_scan(const struct scrub *scrub, const unsigned char *text,
    unsigned char *copy, size_t len, int last);

#endif
