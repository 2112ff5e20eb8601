#ifndef TRANSCRIPT_H
#define TRANSCRIPT_H

/* A guest's output as printable lines, each with the time that it came. */

#include <jansson.h>

#include "base/buf.h"
#include "base/log.h"

#define TRANSCRIPT_MAX ((size_t)8 << 20) /* bytes kept; later lines are not */

/* All zeros is an empty one. */
struct transcript {
	struct buf text, lines;
	struct buf unended; /* the start of the next line */
};

void transcript_add(struct transcript *t, const void *bytes, size_t len);

/* Add a line of the host's own, however full the transcript is. */
void transcript_say(struct transcript *t, const char *fmt, ...)
    PRINTF_LIKE(2, 3);

/* The last whole line, or "".  It lasts until the transcript changes. */
const char *transcript_last(const struct transcript *t);

/* An array of {"time", "text"}: up to count lines, after the first so many. */
json_t *transcript_json(
    const struct transcript *t, uint64_t after, uint64_t count);

size_t transcript_size(const struct transcript *t);
void transcript_free(struct transcript *t);

#endif
