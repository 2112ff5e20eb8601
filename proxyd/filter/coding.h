#ifndef CODING_H
#define CODING_H

#include <stddef.h>

enum coding {
	CODING_IDENTITY,
	CODING_GZIP,
	CODING_DEFLATE,
	CODING_ZSTD,
	CODING_BROTLI,
	CODING_OPAQUE,	/* compressed in another way, or more than once */
	CODING_UNKNOWN, /* most likely a mistake, such as "UTF-8" or "none" */
};

/* Add one Content-Encoding header to what those before it came to. */
enum coding coding_parse(enum coding before, const char *value, size_t len);

/*
 * The guest's Accept-Encoding, less the codings that are better not asked for.
 * Never empty, but NULL if it names none of those.
 */
const char *coding_offer(const char *value, size_t len);
/* Whether a Content-Type's charset, if it has one, spells ASCII as itself. */
int charset_is_ascii(const char *type);

#endif
