#ifndef RANGE_H
#define RANGE_H

/*
 * A guest that could choose where a reply begins and ends could fetch a secret
 * in pieces.  So the server is asked for one range that covers all of the
 * guest's with a margin, and that is searched and then trimmed.
 */

#include <stdint.h>

#include "base/buf.h"

#define RANGE_TEXT_SIZE 80
#define RANGE_FAR	INT64_C(1000000000000000000) /* beyond any file's end */

/* How far from a byte the text may lie that has it masked. */
struct margin {
	int64_t before, after;
};

struct range;

/* From a request's Range.  NULL unless that is a list of byte ranges. */
struct range *range_new(const char *value);
void range_free(struct range *r);

/* Whether a Range counts a list's items, as some APIs do, and not bytes. */
int range_counts_items(const char *value);

/* The Range to send in its place. */
void range_widen(
    const struct range *r, struct margin margin, char dst[RANGE_TEXT_SIZE]);

enum range_fit {
	RANGE_WHOLE,   /* all of the file was wanted, and that is what comes */
	RANGE_TRIMMED, /* pass the body through range_trim() */
	RANGE_BEYOND,  /* nothing that was wanted lies within the file */
	RANGE_UNFIT,   /* malformed, or without the margin */
};

/* What the guest's head is to say; one of the two texts is empty. */
struct range_head {
	int64_t length;
	char content_range[RANGE_TEXT_SIZE], content_type[RANGE_TEXT_SIZE];
};

/* Once, with the reply's Content-Range, length or -1, and type or NULL. */
enum range_fit range_fit(struct range *r, struct margin margin,
    const char *content_range, int64_t length, const char *type,
    struct range_head *head);

/* Returns -1, and adds nothing, if the body belies its Content-Range. */
int range_trim(struct range *r, const unsigned char *data, size_t len, int last,
    struct buf *out);

#endif
