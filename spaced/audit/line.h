#ifndef LINE_H
#define LINE_H

/*
 * One line of the log:
 *
 *	{"v":1,"seq":N,"time":T,"event":E,"sandbox":S,"client":C,...,
 *	    "prev":P,"hash":H}
 *
 * H is the SHA-256 of all that comes before ,"hash" and P is the H of the line
 * before, or zeros.  So a line can be checked alone, and a file without those
 * that were rotated away.
 */

#include <stddef.h>
#include <stdint.h>

#include <jansson.h>

#include "base/buf.h"
#include "proto/audit.h"

#define HASH_LEN 64 /* in hexadecimal */

/* A place in the chain: just after the line with this number and hash. */
struct link {
	uint64_t seq;
	char hash[HASH_LEN];
};

/* These point into the text, and are not terminated. */
struct line {
	const char *text;
	size_t len; /* with its newline */
	uint64_t seq;
	const char *prev, *hash;
};

/* Once, and before confinement. */
void line_init(void);

/* Before the first line. */
struct link link_origin(void);
struct link link_after(const struct line *line);

/* The event in a peer's message, or NULL if it is none. */
json_t *line_event(const void *data, size_t len);

/* Add the line that follows *last to out, and advance *last.  Alters event. */
void line_format(struct buf *out, struct link *last, int64_t ms, json_t *event);

/* The same in two steps, for members that many lines share.  Alters event. */
void line_members(struct buf *out, json_t *event);
void line_seal(
    struct buf *out, struct link *last, int64_t ms, const struct buf *members);

/* Find the chain's fields.  Returns -1 if this is not shaped like our lines. */
int line_parse(struct line *line, const char *text, size_t len);
int line_is_intact(const struct line *line);
int line_follows(const struct line *line, const struct link *link);
int line_matches(const struct line *line, const struct audit_read *filter);

#endif
