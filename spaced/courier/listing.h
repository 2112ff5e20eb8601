#ifndef LISTING_H
#define LISTING_H

/* As much of S3's XML as is needed: errors, and pages of ListObjectsV2. */

#include <stdint.h>

#include "base/buf.h"

#define KEY_SIZE_MAX   1025
#define TOKEN_SIZE_MAX 4096

struct listing {
	struct listed {
		char *key;
		int64_t modified; /* seconds since 1970 */
	} * v;
	size_t n;
	int truncated;
	char token[TOKEN_SIZE_MAX]; /* for the next page, or empty */
};

/* Only a whole page, in ascending order, is accepted.  Free it either way. */
int listing_parse(struct listing *list, const struct buf *xml);
void listing_free(struct listing *list);

/* The text of the first such element.  Empty, and -1, if none is or fits. */
int xml_text(const struct buf *xml, const char *tag, char *text, size_t size);

#endif
