/*
 * WebSocket, gRPC and PostgreSQL framing.  This runs in uplink, on a server's
 * untrusted bytes.
 */

#include <sys/param.h>

#include <endian.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "decoder.h"
#include "frames.h"

#define WS_FINAL    0x80
#define WS_RESERVED 0x70
#define WS_OPCODE   0x0f
#define WS_CONTROL  0x08
#define WS_MASKED   0x80
#define WS_LEN16    126
#define WS_LEN64    127

#define PREFIX_LEN	  5    /* a byte, then a length of 32 bits */
#define GRPC_COMPRESSED	  0x01 /* in its first byte */
#define CONNECT_END	  0x02 /* the Connect protocol frames as gRPC does */
#define GRPC_WEB_TRAILERS 0x80

enum framing
framing_of_type(const char *value, size_t len)
{
	static const char *const types[] = { "application/grpc",
		"application/grpc-web", "application/connect" };
	size_t n;

	for (size_t i = 0; i < sizeof(types) / sizeof(types[0]); i++)
		if (len >= (n = strlen(types[i])) &&
		    strncasecmp(value, types[i], n) == 0 &&
		    (len == n || value[n] == '+' || value[n] == ';'))
			return (FRAMING_GRPC);
	return (FRAMING_NONE);
}

static uint64_t
big_endian(const unsigned char *p, size_t len)
{
	uint64_t n = 0;

	while (len-- > 0)
		n = n << 8 | *p++;
	return (n);
}

/* As far as can be told yet.  A control frame is taken whole, as a head. */
static size_t
frames_head_len(const struct frames *f)
{
	size_t len;

	if (f->framing != FRAMING_WEBSOCKET)
		return (PREFIX_LEN);
	if (f->head_len < 2)
		return (2);
	if ((len = f->head[1]) <= WEBSOCKET_CONTROL_MAX)
		return (f->head[0] & WS_CONTROL ? 2 + len : 2);
	return (len == WS_LEN16 ? 4 : len == WS_LEN64 ? 10 : 2);
}

static void
websocket_send_head(struct frames *f, int final, uint64_t len, struct buf *out)
{
	size_t more = len < WS_LEN16 ? 0 : len <= UINT16_MAX ? 2 : 8;
	unsigned char *head = buf_reserve(out, 2 + more);

	head[0] = (final ? WS_FINAL : 0) | f->opcode;
	head[1] = more == 0 ? len : more == 2 ? WS_LEN16 : WS_LEN64;
	for (size_t i = 0; i < more; i++)
		head[2 + i] = len >> 8 * (more - 1 - i);
	out->len += 2 + more;
	f->opcode = 0;
}

static const char *
websocket_head(struct frames *f, struct mask *mask, struct buf *out)
{
	unsigned char opcode = f->head[0] & WS_OPCODE;

	f->final = 0;
	if (f->head[0] & WS_RESERVED)
		return ("a WebSocket frame is compressed or extended");
	if (f->head[1] & WS_MASKED)
		return ("a WebSocket frame from the server is masked");
	if (opcode & WS_CONTROL) {
		if (f->head[1] > WEBSOCKET_CONTROL_MAX)
			return ("a WebSocket control frame is too long");
		mask_text(mask, f->head + 2, f->head[1]);
		buf_add(out, f->head, f->head_len);
		return (NULL);
	}
	if (f->open != (opcode == 0))
		return ("a WebSocket frame is out of order");
	f->left = f->head_len == 2 ? f->head[1] :
				     big_endian(f->head + 2, f->head_len - 2);
	if (f->left > INT64_MAX / 2)
		return ("a WebSocket frame is too long");
	if (!f->open)
		f->opcode = opcode;
	f->final = (f->head[0] & WS_FINAL) != 0;
	f->open = !f->final;

	/* A last frame takes along what was held back from those before it. */
	if (f->final)
		websocket_send_head(f, 1, mask->held.len + f->left, out);
	return (NULL);
}

static const char *
prefix_head(struct frames *f, struct buf *out)
{
	f->left = big_endian(f->head + 1, PREFIX_LEN - 1);
	f->final = 1;
	if (f->framing == FRAMING_POSTGRES) {
		if (f->left < PREFIX_LEN - 1)
			return ("a PostgreSQL message has a bad length");
		f->left -= PREFIX_LEN - 1;
	} else if (f->head[0] &
	    ~(GRPC_COMPRESSED | CONNECT_END | GRPC_WEB_TRAILERS)) {
		return ("a gRPC message has an unknown flag");
	} else if ((f->packed = f->head[0] & GRPC_COMPRESSED) && f->left == 0) {
		return ("a compressed gRPC message is empty");
	}
	if (!f->packed)
		buf_add(out, f->head, PREFIX_LEN);
	return (NULL);
}

/* Each coding that gRPC uses can be told by its first byte. */
static enum coding
grpc_coding(unsigned char first)
{
	if (first == 0x1f)
		return (CODING_GZIP);
	return (first == 0x28 ? CODING_ZSTD : CODING_DEFLATE);
}

/* Add a compressed message as it came, unless those very bytes hold a secret.
 */
static int
grpc_add_original(const struct frames *f, struct mask *mask, struct buf *out)
{
	unsigned char *copy = buf_reserve(out, PREFIX_LEN + f->sent.len);

	copy = mempcpy(copy, f->head, PREFIX_LEN);
	memcpy(copy, f->sent.data, f->sent.len);
	scrub_scan(mask->scrub, f->sent.data, copy, f->sent.len, 1);
	if (memcmp(copy, f->sent.data, f->sent.len) != 0)
		return (-1);
	out->len += PREFIX_LEN + f->sent.len;
	return (0);
}

static const char *
grpc_add_message(struct frames *f, struct mask *mask, struct buf *out)
{
	uint32_t size = htobe32(f->piece.len);
	struct buf masked = { 0 };
	const char *error;

	error = mask_run(mask, f->piece.data, f->piece.len, 1, &masked);
	if (error == NULL &&
	    (memcmp(masked.data, f->piece.data, f->piece.len) != 0 ||
		grpc_add_original(f, mask, out) == -1)) {
		mask->changed = 1;
		f->head[0] &= ~GRPC_COMPRESSED;
		buf_add(out, f->head, 1);
		buf_add(out, &size, sizeof(size));
		buf_add(out, masked.data, masked.len);
	}
	buf_free(&masked);
	return (error);
}

/*
 * Some servers compress whatever they are told to accept.  A message that must
 * be masked goes on unpacked, with its new length first, so each is kept whole.
 */
static const char *
grpc_unpack(struct frames *f, struct mask *mask, const unsigned char *data,
    size_t len, struct buf *out)
{
	struct buf in = { (unsigned char *)data, len };
	enum filter_status status;
	const char *error = NULL;

	if (f->decoder == NULL)
		f->decoder = decoder_new(grpc_coding(data[0]));
	buf_add(&f->sent, data, len);
	do {
		decoder_keeps(f->decoder, f->piece.size + f->sent.len);
		status = decoder_run(
		    f->decoder, &in, f->left == 0, &f->piece, &error);
		if (out->len + f->piece.len > GRPC_UNPACKED_MAX)
			return ("a compressed gRPC message is too large");
	} while (status == FILTER_MORE);
	if (status != FILTER_DONE)
		return (error);

	error = grpc_add_message(f, mask, out);
	buf_free(&f->sent);
	buf_free(&f->piece);
	decoder_free(f->decoder);
	f->decoder = NULL;
	return (error);
}

static const char *
frames_payload(struct frames *f, struct mask *mask, const unsigned char *data,
    size_t len, struct buf *out)
{
	const char *error;

	f->left -= len;
	if (f->packed)
		return (grpc_unpack(f, mask, data, len, out));
	if (f->final)
		return (mask_run(mask, data, len, f->left == 0, out));

	/*
	 * How much of an earlier frame can go is known only as it is scanned.
	 */
	if ((error = mask_run(mask, data, len, 0, &f->piece)) != NULL ||
	    f->piece.len == 0)
		return (error);
	websocket_send_head(f, 0, f->piece.len, out);
	buf_add(out, f->piece.data, f->piece.len);
	buf_drop(&f->piece, f->piece.len);
	return (NULL);
}

const char *
frames_run(struct frames *f, struct mask *mask, const unsigned char *data,
    size_t len, struct buf *out)
{
	const char *error = NULL;
	size_t n;

	for (; len > 0 && error == NULL; data += n, len -= n) {
		if (f->left > 0) {
			n = MIN(len, f->left);
			error = frames_payload(f, mask, data, n, out);
			continue;
		}
		n = MIN(len, frames_head_len(f) - f->head_len);
		memcpy(f->head + f->head_len, data, n);
		f->head_len += n;
		if (f->head_len < frames_head_len(f))
			continue;
		error = f->framing == FRAMING_WEBSOCKET ?
		    websocket_head(f, mask, out) :
		    prefix_head(f, out);
		f->head_len = 0;
		if (error == NULL && f->left == 0 && f->final)
			error = frames_payload(f, mask, data, 0, out);
	}
	return (error);
}

const char *
frames_end(const struct frames *f)
{
	if (f->head_len > 0 || f->left > 0 || f->open)
		return ("the stream ends within a message");
	return (NULL);
}

void
frames_free(struct frames *f)
{
	if (f == NULL)
		return;
	decoder_free(f->decoder);
	buf_free(&f->sent);
	buf_free(&f->piece);
	free(f);
}
