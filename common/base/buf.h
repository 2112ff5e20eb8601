#ifndef BUF_H
#define BUF_H

#include <stddef.h>

/* Bytes added at the back and taken from the front.  All zeros is empty. */
struct buf {
	unsigned char *data; /* the first byte not yet taken */
	size_t len;
	unsigned char *base;
	size_t size;
};

/* Room for len more bytes at the back; add those that you fill to b->len. */
void *buf_reserve(struct buf *b, size_t len);
void buf_add(struct buf *b, const void *data, size_t len);
void buf_add_text(struct buf *b, const char *text); /* without its NUL */
void buf_drop(struct buf *b, size_t len);
/* Add the first len bytes of from, and drop them; with no copy if it can. */
void buf_move(struct buf *to, struct buf *from, size_t len);

/* Leaves the buffer empty and usable. */
void buf_free(struct buf *b);

/* As buf_free(), for a buffer that has held a secret: it is zeroed first. */
void buf_wipe(struct buf *b);

#endif
