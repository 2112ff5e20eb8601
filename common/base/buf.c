/* A growing byte queue.  Callers bound what they put in. */

#include <stdlib.h>
#include <string.h>

#include "base/buf.h"
#include "base/util.h"

void *
buf_reserve(struct buf *b, size_t len)
{
	size_t taken = b->base == NULL ? 0 : b->data - b->base;
	unsigned char *base = b->base;

	if (base != NULL && len <= b->size - taken - b->len)
		return (b->data + b->len);

	/* Growing in place copies nothing, and leaves no hole in the heap. */
	if (taken == 0) {
		b->size = 2 * b->len + len + 64;
		b->data = b->base = xreallocarray(base, b->size, 1);
		return (b->data + b->len);
	}

	/* Slide down only when that frees more than it moves. */
	if (taken < b->len || len > b->size - b->len) {
		b->size = 2 * b->len + len + 64;
		base = xreallocarray(NULL, b->size, 1);
	}
	if (b->len > 0)
		memmove(base, b->data, b->len);
	if (base != b->base)
		free(b->base);
	b->data = b->base = base;
	return (b->data + b->len);
}

void
buf_add(struct buf *b, const void *data, size_t len)
{
	if (len > 0)
		memcpy(buf_reserve(b, len), data, len);
	b->len += len;
}

void
buf_add_text(struct buf *b, const char *text)
{
	buf_add(b, text, strlen(text));
}

void
buf_move(struct buf *to, struct buf *from, size_t len)
{
	struct buf empty = *to;

	if (to->len == 0 && len == from->len) {
		*to = *from;
		*from = empty;
		return;
	}
	buf_add(to, from->data, len);
	buf_drop(from, len);
}

void
buf_drop(struct buf *b, size_t len)
{
	if (len > b->len)
		fatalx("buf_drop: %zu of %zu bytes", len, b->len);
	b->len -= len;
	b->data = b->len == 0 ? b->base : b->data + len;
}

void
buf_free(struct buf *b)
{
	free(b->base);
	memset(b, 0, sizeof(*b));
}

void
buf_wipe(struct buf *b)
{
	if (b->base != NULL)
		explicit_bzero(b->base, b->size);
	buf_free(b);
}
