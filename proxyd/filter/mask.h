#ifndef MASK_H
#define MASK_H

/*
 * Scrubbing and redaction of one stream.  Each scanner reads the bytes as they
 * came and overwrites a shared copy, so that none can hide a match from
 * another.
 */

#include "base/buf.h"
#include "policy/policy.h"
#include "scrub.h"

#define MASK_HOLD_MAX (256 << 10) /* of a match that is still open */

struct mask {
	const struct scrub *scrub;
	struct redact *redacts[VERDICT_RULES_MAX];
	size_t nredacts;
	struct blanker *blanker; /* or NULL */
	size_t *resume;		 /* for each pattern, an offset into seen */
	size_t npatterns;
	struct buf seen; /* context for patterns, then the held bytes as sent */
	struct buf held; /* the same bytes, masked so far */
	int compares;	 /* set by the caller, to be told the next */
	int changed;	 /* a byte has been overwritten */
};

/* mask is all zeros. */
void mask_init(struct mask *mask, const struct scrub *scrub,
    const struct verdict *verdict);
void mask_clear(struct mask *mask);
/* Forget the stream so far. */
void mask_restart(struct mask *mask);

/*
 * Add to out all that is settled; with last, that is everything, and a new text
 * begins.  Returns NULL, or why the stream cannot go on.
 */
const char *mask_run(struct mask *mask, const unsigned char *data, size_t len,
    int last, struct buf *out);

/* A whole text, in place, apart from the stream. */
void mask_text(const struct mask *mask, unsigned char *text, size_t len);

#endif
