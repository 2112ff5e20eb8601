#ifndef CODING_H
#define CODING_H

#include <stddef.h>

enum coding {
	CODING_IDENTITY,
	CODING_GZIP,
	CODING_DEFLATE,
	CODING_ZSTD,
	CODING_UNKNOWN, /* or more than one: refuse the reply */
};

/* Add one Content-Encoding header to what those before it came to. */
enum coding coding_parse(enum coding before, const char *value, size_t len);

/* The guest's Accept-Encoding, less what cannot be decoded.  Never empty. */
const char *coding_offer(const char *value, size_t len);
/* Whether a Content-Type's charset, if it has one, spells ASCII as itself. */
int charset_is_ascii(const char *type);

#endif
