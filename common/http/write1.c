/* Writing HTTP/1.1.  The framing is always our own, never a peer's. */

#include <string.h>

#include "http/write1.h"

void
write1_number(struct buf *out, uint64_t n, unsigned int base)
{
	char digits[20], *end = digits + sizeof(digits), *p = end;

	do
		*--p = "0123456789abcdef"[n % base];
	while ((n /= base) > 0);
	buf_add(out, p, end - p);
}

static void
write_each(struct buf *out, const struct fields *fields)
{
	char *p;

	FIELDS_FOREACH(f, fields) {
		p = buf_reserve(out, f.name_len + f.value_len + 4);
		p = mempcpy(p, f.name, f.name_len);
		p = mempcpy(p, ": ", 2);
		p = mempcpy(p, f.value, f.value_len);
		p = mempcpy(p, "\r\n", 2);
		out->len = p - (char *)out->data;
	}
}

void
write1_fields(struct buf *out, const struct head *head, int chunked)
{
	write_each(out, &head->fields);
	if (chunked)
		buf_add_text(out, "Transfer-Encoding: chunked\r\n");
	else if (head->length != -1) {
		buf_add_text(out, "Content-Length: ");
		write1_number(out, head->length, 10);
		buf_add_text(out, "\r\n");
	}
	if (head->flags & HEAD_CONTINUE)
		buf_add_text(out, "Expect: 100-continue\r\n");
	if (head->flags & HEAD_WEBSOCKET)
		buf_add_text(
		    out, "Upgrade: websocket\r\nConnection: Upgrade\r\n");
	else if (head->flags & HEAD_CLOSE)
		buf_add_text(out, "Connection: close\r\n");
	else if (head->flags & HEAD_HTTP10)
		buf_add_text(out, "Connection: keep-alive\r\n");
	else if (head->flags & HEAD_TRAILERS)
		buf_add_text(out, "TE: trailers\r\nConnection: TE\r\n");
	buf_add_text(out, "\r\n");
}

void
write1_data(struct buf *out, int chunked, const void *data, size_t len)
{
	if (chunked && len > 0) {
		write1_number(out, len, 16);
		buf_add_text(out, "\r\n");
	}
	buf_add(out, data, len);
	if (chunked && len > 0)
		buf_add_text(out, "\r\n");
}

void
write1_last_chunk(struct buf *out, const struct fields *trailers)
{
	buf_add_text(out, "0\r\n");
	write_each(out, trailers);
	buf_add_text(out, "\r\n");
}
