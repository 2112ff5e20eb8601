#ifndef DIALECT_H
#define DIALECT_H

/* The ways in which E2B's protocols frame an answer or a failure. */

#include <jansson.h>

#include "base/buf.h"

enum dialect {
	DIALECT_REST,
	DIALECT_BYTES,	/* a file, or a failure as in REST */
	DIALECT_TEXT,	/* metrics, likewise */
	DIALECT_UNARY,	/* Connect, one message */
	DIALECT_STREAM, /* Connect, in frames; the last holds any failure */
	DIALECT_LINES,	/* lines of JSON, or a failure in plain text */
};

#define FRAME_HEADER 5
#define FRAME_LAST   0x02

/* Any bytes as a JSON string; what is not UTF-8 is escaped. */
json_t *dialect_string(const char *s);

/* These use up value. */
void dialect_add_json(struct buf *out, json_t *value);
void dialect_add_frame(struct buf *out, int flags, json_t *value);

/* Add the body for a failure.  Returns the status to send it with. */
unsigned int dialect_add_failure(struct buf *out, enum dialect dialect,
    unsigned int status, const char *why);

const char *dialect_content_type(enum dialect dialect, unsigned int status);

/*
 * The frame at the front of in, if it is whole.  Returns its size with the
 * header, 0 if more is needed, or -1 if it has flags or a body of over max.
 */
ssize_t dialect_next_frame(const struct buf *in, size_t max);

#endif
