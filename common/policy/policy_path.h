#ifndef POLICY_PATH_H
#define POLICY_PATH_H

/*
 * Servers differ in how they read a path, so a rule is tried against every
 * reading.  A reading is a set of these steps; with none, it is the path as
 * sent.
 */

#include <stddef.h>

#define PATH_DECODE_PLAIN 0x01 /* %41, but not %2F */
#define PATH_DECODE	  0x02
#define PATH_DECODE_AGAIN 0x04
#define PATH_BACKSLASH	  0x08 /* is a slash */
#define PATH_CUT	  0x10 /* drop ;parameters, and all after ?, # or NUL */
#define PATH_MERGE	  0x20 /* doubled slashes */
#define PATH_STRIP	  0x40 /* drop ;parameters before decoding */
#define PATH_DOTS	  0x80 /* . and .. */

#define PATH_LEN_MAX	(16 << 10) /* where path rules apply */
#define PATTERN_LEN_MAX 1024

/* The steps that could change this path. */
unsigned int path_steps(const char *path, size_t len);

/* Write one reading, which is no longer than the path; return its length. */
size_t path_read(char *dst, const char *path, size_t len, unsigned int steps);

/*
 * Whether pattern, read the same way, matches the whole of a reading.  A loose
 * match overlooks case and a trailing slash, as many servers do.
 */
int path_matches(const char *pattern, unsigned int steps, const char *reading,
    size_t len, int loose);

/* Likewise for any other text, byte for byte. */
int pattern_matches(const char *pattern, const char *text);

/* Whether some path matches both. */
int path_patterns_overlap(const char *a, const char *b);

/* Whether a server might take the rest for parameters, a query or nothing. */
int path_may_end_early(const char *path, size_t len);

/* Whether a target's query has _method, as Rails and others heed it. */
int query_overrides_method(const char *target, size_t len);

struct query_method {
	const char *value; /* within the target, and not decoded */
	size_t len;
};

/* How many of those it has.  If any, *last is set. */
size_t query_methods(const char *target, size_t len, struct query_method *last);

#endif
