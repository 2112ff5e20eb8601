/* Between nghttp2 and our heads and wires.  The far end is not trusted. */

#include <stdio.h>
#include <string.h>

#include "base/util.h"
#include "h2.h"

/* Streams' windows bound memory, so the connection's need never close. */
#define CONNECTION_WINDOW (16 * MIB)

nghttp2_session *
h2_session(nghttp2_session_callbacks *callbacks, void *arg, int server,
    uint32_t streams, uint32_t window)
{
	const nghttp2_settings_entry settings[] = {
		{ NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, streams },
		{ NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, window },
		{ NGHTTP2_SETTINGS_ENABLE_PUSH, 0 },
	};
	nghttp2_session *session;
	nghttp2_option *option;

	if (nghttp2_option_new(&option) != 0)
		fatalx("out of memory");
	nghttp2_option_set_no_auto_window_update(option, 1);
	nghttp2_option_set_no_closed_streams(option, 1);
	nghttp2_option_set_max_send_header_block_length(
	    option, 4 * HTTP_HEAD_MAX);
	if ((server ? nghttp2_session_server_new2 :
		      nghttp2_session_client_new2)(
		&session, callbacks, arg, option) != 0 ||
	    nghttp2_submit_settings(
		session, 0, settings, nitems(settings) - server) != 0 ||
	    nghttp2_session_set_local_window_size(
		session, 0, 0, CONNECTION_WINDOW) != 0)
		fatalx("out of memory");
	nghttp2_option_del(option);
	nghttp2_session_callbacks_del(callbacks);
	return (session);
}

int
h2_receive(nghttp2_session *session, struct wire *wire)
{
	if (wire->in.len > 0 &&
	    nghttp2_session_mem_recv(session, wire->in.data, wire->in.len) < 0)
		return (-1);
	buf_drop(&wire->in, wire->in.len);
	return (0);
}

int
h2_send(nghttp2_session *session, struct wire *wire)
{
	const uint8_t *data;
	ssize_t n = 1;

	while (n > 0 && wire_pending(wire) < WIRE_OUT_MAX) {
		if ((n = nghttp2_session_mem_send(session, &data)) < 0)
			return (-1);
		buf_add(&wire->out, data, n);
	}
	if (!nghttp2_session_want_read(session) &&
	    !nghttp2_session_want_write(session))
		return (-1);
	return (0);
}

int
h2_collect(struct buf *block, const uint8_t *name, size_t name_len,
    const uint8_t *value, size_t value_len)
{
	if (block->len + name_len + value_len > HTTP_HEAD_MAX ||
	    memchr(name, '\0', name_len) != NULL ||
	    memchr(value, '\0', value_len) != NULL)
		return (-1);
	fields_add(block, (const char *)name, name_len, (const char *)value,
	    value_len);
	return (0);
}

/* nghttp2 has seen to it that these come first, and once each. */
static void
note_pseudo(const struct field *f, struct head *head)
{
	int64_t status;

	if (strcmp(f->name, ":method") == 0)
		head->method = f->value;
	else if (strcmp(f->name, ":authority") == 0)
		head->authority = f->value;
	else if (strcmp(f->name, ":path") == 0)
		head->target = f->value;
	else if (strcmp(f->name, ":status") == 0 &&
	    http_parse_length(f->value, &status) == 0)
		head->status = status;
}

const char *
h2_parse(const struct buf *block, struct head *head)
{
	static struct buf kept;
	struct fields fields = fields_of(block);

	*head = (struct head){ .method = "",
		.authority = "",
		.target = "*",
		.reason = "",
		.length = -1,
		.flags = HEAD_HTTP2 };
	buf_drop(&kept, kept.len);
	FIELDS_FOREACH(f, &fields) {
		if (*f.name == ':')
			note_pseudo(&f, head);
		else if (f.kind < FIELD_HOP)
			fields_add_field(&kept, &f);
		else if (f.kind == FIELD_TE)
			head->flags |= HEAD_TRAILERS;
		else if (f.kind == FIELD_EXPECT &&
		    strcasecmp(f.value, "100-continue") == 0)
			head->flags |= HEAD_CONTINUE;
		else if (f.kind == FIELD_CONTENT_LENGTH &&
		    http_parse_length(f.value, &head->length) == -1)
			return ("content-length is not a number");
		else if (f.kind == FIELD_HOST && *head->authority == '\0')
			head->authority = f.value;
		else if (f.kind == FIELD_HOST &&
		    strcasecmp(head->authority, f.value) != 0)
			return ("host and :authority differ");
	}
	head->fields = fields_of(&kept);
	return (NULL);
}

static void
list_add(struct buf *list, const char *name, const char *value)
{
	nghttp2_nv nv = { (uint8_t *)name, (uint8_t *)value, strlen(name),
		strlen(value) };

	buf_add(list, &nv, sizeof(nv));
}

const nghttp2_nv *
h2_list(const struct head *head, const char *scheme, size_t *n)
{
	static char status[16], length[24];
	static struct buf list;

	buf_drop(&list, list.len);
	if (scheme != NULL) {
		list_add(&list, ":method", head->method);
		list_add(&list, ":scheme", scheme);
		list_add(&list, ":authority", head->authority);
		list_add(&list, ":path", head->target);
		if (head->flags & HEAD_TRAILERS)
			list_add(&list, "te", "trailers");
		if (head->flags & HEAD_CONTINUE)
			list_add(&list, "expect", "100-continue");
	} else if (head->status != 0) {
		snprintf(status, sizeof(status), "%u", head->status);
		list_add(&list, ":status", status);
	}
	/* nghttp2 puts the names in lower case. */
	FIELDS_FOREACH(f, &head->fields)
		list_add(&list, f.name, f.value);
	if (head->length != -1) {
		snprintf(
		    length, sizeof(length), "%lld", (long long)head->length);
		list_add(&list, "content-length", length);
	}
	*n = list.len / sizeof(nghttp2_nv);
	return ((const nghttp2_nv *)list.data);
}

uint32_t
h2_known_error(uint32_t code)
{
	return (
	    code <= NGHTTP2_HTTP_1_1_REQUIRED ? code : NGHTTP2_INTERNAL_ERROR);
}

int
h2_finish(nghttp2_session *session, int32_t id, const struct buf *trailers,
    uint32_t *flags)
{
	struct head head = { .length = -1, .fields = fields_of(trailers) };
	const nghttp2_nv *list;
	size_t n;

	*flags |= NGHTTP2_DATA_FLAG_EOF;
	if (trailers->len == 0)
		return (0);
	*flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
	list = h2_list(&head, NULL, &n);
	return (nghttp2_submit_trailer(session, id, list, n) == 0 ? 0 : -1);
}
