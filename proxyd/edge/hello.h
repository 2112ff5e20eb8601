#ifndef HELLO_H
#define HELLO_H

#include <stddef.h>

#define TLS_HANDSHAKE 22 /* the first byte of a TLS connection */

struct hello {
	char name[256]; /* from SNI: any bytes, and then a NUL */
	size_t name_len;
};

/*
 * Read a ClientHello from all that a connection has sent so far.  Returns 1, 0
 * if more is needed, or -1.
 */
int hello_parse(struct hello *hello, const unsigned char *data, size_t len);

#endif
