#ifndef HTTP_H
#define HTTP_H

/* An HTTP message's head, whichever version of the protocol carried it. */

#include <stddef.h>
#include <stdint.h>

#include "base/buf.h"

#define HTTP_HEAD_MAX	((size_t)80 << 10) /* also of trailers */
#define HTTP_METHOD_MAX 32

enum field_kind {
	FIELD_OTHER,
	FIELD_ACCEPT_ENCODING,
	FIELD_ALT_SVC,
	FIELD_CONTENT_ENCODING,
	FIELD_CONTENT_RANGE,
	FIELD_CONTENT_TYPE,
	FIELD_COOKIE,
	FIELD_DIGEST,
	FIELD_ETAG,
	FIELD_GRPC_ACCEPT_ENCODING,
	FIELD_GRPC_ENCODING,
	FIELD_METHOD_OVERRIDE,
	FIELD_RANGE,
	FIELD_TARGET_OVERRIDE,
	FIELD_WEBSOCKET_EXTENSIONS,

	/* These concern one hop only, and a head's fields never hold them. */
	FIELD_HOP,
	FIELD_CONNECTION,
	FIELD_CONTENT_LENGTH,
	FIELD_EXPECT,
	FIELD_HOST,
	FIELD_TE,
	FIELD_TRANSFER_ENCODING,
	FIELD_UPGRADE,
};

/* Names and values by turns, each ending with a NUL. */
struct fields {
	const char *data;
	size_t len;
};

struct field {
	const char *name, *value;
	size_t name_len, value_len;
	enum field_kind kind;
};

#define HEAD_END       0x001 /* no body follows */
#define HEAD_WEBSOCKET 0x002 /* asks for that upgrade, or grants it */
#define HEAD_CONTINUE  0x004 /* Expect: 100-continue */
#define HEAD_TRAILERS  0x008 /* TE: trailers */
#define HEAD_ABSOLUTE  0x010 /* the target named its scheme and authority */
#define HEAD_HTTPS     0x020 /* and that scheme was https */
#define HEAD_CLOSE     0x040 /* the connection ends with this exchange */
#define HEAD_HTTP10    0x080
#define HEAD_HTTP2     0x100
#define HEAD_UPGRADE   0x200 /* to other than WebSocket, h2c or TLS */

struct head {
	const char *method, *authority, *target; /* of a request */
	unsigned int status;			 /* of a response */
	const char *reason;
	int64_t length; /* Content-Length, or -1 */
	unsigned int flags;
	struct fields fields;
};

/* Step f, at first all zeros, to the next field. */
int fields_next(const struct fields *fields, struct field *f);

#define FIELDS_FOREACH(f, fields) \
	for (struct field f = { 0 }; fields_next((fields), &(f));)

void fields_add(struct buf *b, const char *name, size_t name_len,
    const char *value, size_t value_len);
void fields_add_text(struct buf *b, const char *name, const char *value);
void fields_add_field(struct buf *b, const struct field *f);
struct fields fields_of(const struct buf *b);

/* Whether they are whole pairs, so that fields_next() may be used. */
int fields_are_whole(const struct fields *fields);
/* Whether they may be sent on: well-formed, and none that is for one hop. */
int fields_are_valid(const struct fields *fields);

int http_is_token(const char *s, size_t len);
int http_is_value(const char *s, size_t len);
int http_is_target(const char *s);
int http_parse_length(const char *s, int64_t *length);

/* Step *list past its next comma-separated item; returns 0 at the end. */
int http_list_next(const char **list, const char **item, size_t *len);
int http_list_has(const char *list, const char *word);

const char *http_reason(unsigned int status);

/*
 * The gateway's own answer, which says why in Proxy-Status (RFC 9209) with that
 * error type, and again in the body that is returned.  All of it lasts until
 * the next call.
 */
const char *http_refusal(
    struct head *head, unsigned int status, const char *error, const char *why);

#endif
