#ifndef VERBATIM_H
#define VERBATIM_H

/*
 * The bytes of a compressed reply as the server sent them, while they wait for
 * what they decode to to be searched.  They are cleared in whole blocks, since
 * the start of a block tells which bytes the rest of it holds, and since a
 * stream can be spliced only between two.
 */

#include "decoder.h"
#include "mask.h"
#include "splice.h"

struct verbatim {
	struct buf raw; /* decoded, and not yet sent */
	size_t cleared; /* how much of that may be */

	/* How the stream could go on after those, and with what. */
	struct splice splice;
	struct buf plain;
	uint64_t searched; /* all that has ever been added to plain */

	/* The next place to clear, once this much has been searched. */
	struct {
		int set;
		size_t raw;
		uint64_t searched;
		struct splice splice;
	} mark;

	struct mask mask; /* of raw, where a file's name or comment may lie */
	size_t counted;
};

struct verbatim *verbatim_new(const struct scrub *scrub, enum coding coding);
void verbatim_free(struct verbatim *v);

/*
 * Add the input of one run of the decoder, and the masked text that it settled.
 * Returns -1 if the input itself holds a secret.
 */
int verbatim_add(struct verbatim *v, const unsigned char *raw, size_t len,
    const struct buf *plain);

/* After that, if nothing has been masked: clear what can be. */
void verbatim_clear(struct verbatim *v, struct decoder *decoder);

/* Whether it holds as much as one reply should. */
int verbatim_is_full(const struct verbatim *v);

/* Move a piece of what is cleared to out, or of plain once that is spliced. */
void verbatim_send(struct verbatim *v, struct buf *out);
void verbatim_splice(struct verbatim *v, struct buf *out);

#endif
