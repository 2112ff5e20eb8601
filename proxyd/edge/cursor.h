#ifndef CURSOR_H
#define CURSOR_H

/*
 * Reading a guest's packets.  Past the end everything reads as zero or empty,
 * and the cursor remembers, so that a parser need check only once.
 */

#include <stddef.h>
#include <stdint.h>

struct cursor {
	const unsigned char *data;
	size_t len;
	int overrun;
};

static inline struct cursor
cursor_take(struct cursor *c, size_t len)
{
	struct cursor part = { c->data, len };

	if (len > c->len) {
		c->len = 0;
		c->overrun = 1;
		return (*c);
	}
	c->data += len;
	c->len -= len;
	return (part);
}

/* A big-endian number of up to four bytes. */
static inline uint32_t
cursor_number(struct cursor *c, size_t size)
{
	struct cursor part = cursor_take(c, size);
	uint32_t n = 0;

	for (size_t i = 0; i < part.len; i++)
		n = n << 8 | part.data[i];
	return (n);
}

/* Bytes that follow their own length, which is a number of that size. */
static inline struct cursor
cursor_vector(struct cursor *c, size_t size)
{
	return (cursor_take(c, cursor_number(c, size)));
}

#endif
