#ifndef HTTP1_H
#define HTTP1_H

/*
 * HTTP/1.1 (RFC 9112), read strictly: whatever two parsers might take in
 * different ways is an error.
 */

#include <sys/types.h>

#include "http/http.h"

enum http1_state {
	HTTP1_HEAD,
	HTTP1_SIZED,
	HTTP1_UNTIL_CLOSE,
	HTTP1_CHUNK_SIZE,
	HTTP1_CHUNK,
	HTTP1_CHUNK_END,
	HTTP1_TRAILERS,
	HTTP1_DONE,
};

/* One message's progress.  All zeros is ready for a head. */
struct http1 {
	enum http1_state state;
	uint64_t left;	     /* of the body or the chunk */
	size_t scanned;	     /* for the end of the head or the trailers */
	const char *error;   /* after -1 */
	unsigned int status; /* that a request with this error deserves */
};

struct http1_piece {
	const unsigned char *data;
	size_t len;
	struct fields trailers;
};

/*
 * Each parser is given all that it has not yet used, and returns how much it
 * uses now: 0 if it needs more, or -1.  Heads and trailers last until the next
 * call of any of them.  After an empty line, a request's method is NULL.
 */
ssize_t http1_parse_request(
    struct http1 *p, const struct buf *in, struct head *head);
ssize_t http1_parse_response(struct http1 *p, const struct buf *in,
    const char *method, struct head *head);
/* The next piece of a body, of at most max bytes and perhaps of none. */
ssize_t http1_parse_body(struct http1 *p, const struct buf *in, size_t max,
    struct http1_piece *piece);

#endif
