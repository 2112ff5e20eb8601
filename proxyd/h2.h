#ifndef H2_H
#define H2_H

/* What edge's and uplink's uses of nghttp2 have in common. */

#include <nghttp2/nghttp2.h>

#include "http/http.h"
#include "ipc/wire.h"

/*
 * A session whose owner returns each stream's window by itself, with
 * nghttp2_session_consume_stream().  This frees callbacks.
 */
nghttp2_session *h2_session(nghttp2_session_callbacks *callbacks, void *arg,
    int server, uint32_t streams, uint32_t window);

/* Both return -1 once the session is of no more use. */
int h2_receive(nghttp2_session *session, struct wire *wire);
int h2_send(nghttp2_session *session, struct wire *wire);

/* For the header callback: add to a block, or fail if that grows too large. */
int h2_collect(struct buf *block, const uint8_t *name, size_t name_len,
    const uint8_t *value, size_t value_len);

/*
 * A whole block as a head, or as trailers in head->fields, which last until the
 * next call.  Returns what is wrong with it, or NULL.
 */
const char *h2_parse(const struct buf *block, struct head *head);

/* For nghttp2 to copy before the next call.  A response has no scheme. */
const nghttp2_nv *h2_list(
    const struct head *head, const char *scheme, size_t *n);

/* An error code to pass on.  Others than RFC 9113's could carry a secret. */
uint32_t h2_known_error(uint32_t code);

/* For the read callback, once all of a body has been taken: end the stream. */
int h2_finish(nghttp2_session *session, int32_t id, const struct buf *trailers,
    uint32_t *flags);

#endif
