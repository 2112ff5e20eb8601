#ifndef QUERY_H
#define QUERY_H

/* The NAME=VALUE pairs of a URL's query, or of a form. */

#include "base/buf.h"

/* It points into the text, and is still encoded. */
struct query_pair {
	const char *name, *value;
	size_t name_len, value_len;
};

/* Step p, at first all zeros, to the next pair.  Any of separators ends one. */
int query_next(
    const char *text, size_t len, const char *separators, struct query_pair *p);

/* Add text with its escapes undone, and "+" as a space. */
void query_decode(struct buf *out, const char *text, size_t len);

/* Add text with all escaped but RFC 3986's unreserved bytes. */
void query_encode(struct buf *out, const void *text, size_t len);

#endif
