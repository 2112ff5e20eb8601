/* The HTTP/1.1 parser.  Guests, servers, clients and VMMs all feed it. */

#include <ctype.h>
#include <string.h>

#include "http/http1.h"

#define CHUNK_LINE_MAX 4096
#define CONNECTION_MAX 256 /* bytes of Connection fields */

/* What a head's hop-by-hop fields said. */
struct hop {
	const char *host;
	char connection[CONNECTION_MAX];
	int chunked, websocket, strange_expect;
};

/* The head being parsed, cut into strings, and the fields to be passed on. */
static struct buf lines, all, kept;

static int
fail(struct http1 *p, unsigned int status, const char *error)
{
	p->status = status;
	p->error = error;
	return (-1);
}

static int
is_version(const char *s)
{
	return (memcmp(s, "HTTP/1.", 7) == 0 && isdigit((unsigned char)s[7]));
}

/*
 * Find the empty line that ends a head or trailers, and copy all up to it.  A
 * request's first line is looked at early, so that another protocol's greeting
 * is refused rather than waited on.
 */
static ssize_t
take_lines(struct http1 *p, const struct buf *in, int request)
{
	size_t len = in->len < HTTP_HEAD_MAX ? in->len : HTTP_HEAD_MAX, n;
	const char *data = (const char *)in->data, *line, *lf;

	while (p->scanned < len) {
		line = data + p->scanned;
		if ((lf = memchr(line, '\n', len - p->scanned)) == NULL)
			break;
		if (lf == line || lf[-1] != '\r')
			return (fail(p, 400, "a line ends with a bare LF"));
		n = lf - 1 - line;
		if (!http_is_value(line, n))
			return (fail(p, 400, "a line holds a control byte"));
		if (request && p->scanned == 0 &&
		    (n < 9 || line[n - 9] != ' ' || !is_version(line + n - 8)))
			return (fail(p, 400, "this is not HTTP/1"));
		p->scanned += n + 2;
		if (n > 0)
			continue;
		buf_drop(&lines, lines.len);
		buf_add(&lines, data, p->scanned);
		p->scanned = 0;
		return (lines.len);
	}
	if (len == HTTP_HEAD_MAX)
		return (fail(p, 431, "the header is over 80 KiB"));
	if (request && len > 0 && !http_is_token(data, 1))
		return (fail(p, 400, "this is not HTTP/1"));
	return (0);
}

/* Terminate the line at *rest and step past it. */
static char *
next_line(char **rest)
{
	char *line = *rest, *cr = rawmemchr(line, '\r');

	*cr = '\0';
	*rest = cr + 2;
	return (line);
}

static int
split_fields(struct http1 *p, char *rest)
{
	char *line, *colon, *value;
	size_t len;

	buf_drop(&all, all.len);
	while (*(line = next_line(&rest)) != '\0') {
		if (isblank((unsigned char)*line))
			return (fail(p, 400, "a header field is folded"));
		if ((colon = strchr(line, ':')) == NULL ||
		    !http_is_token(line, colon - line))
			return (fail(p, 400, "a header field has a bad name"));
		for (value = colon + 1; isblank((unsigned char)*value); value++)
			continue;
		len = rest - 2 - value;
		while (len > 0 && isblank((unsigned char)value[len - 1]))
			len--;
		fields_add(&all, line, colon - line, value, len);
	}
	return (0);
}

static int
is_word(const char *text, size_t len, const char *word)
{
	return (len == strlen(word) && strncasecmp(text, word, len) == 0);
}

/*
 * Some clients offer h2c or TLS (RFC 2817) by default, and go on if the server
 * ignores the offer.  Apache HttpClient offers TLS on each plain GET.
 */
static int
is_optional_upgrade(const char *protocol, size_t len)
{
	const char *version;

	if ((version = memchr(protocol, '/', len)) != NULL)
		len = version - protocol;
	return (is_word(protocol, len, "h2c") || is_word(protocol, len, "TLS"));
}

static void
note_upgrade(const char *list, struct head *head, struct hop *hop)
{
	const char *item;
	size_t len;

	while (http_list_next(&list, &item, &len))
		if (is_word(item, len, "websocket"))
			hop->websocket = 1;
		else if (!is_optional_upgrade(item, len))
			head->flags |= HEAD_UPGRADE;
}

static int
note_field(
    struct http1 *p, const struct field *f, struct head *head, struct hop *hop)
{
	size_t used;
	int64_t length;

	switch (f->kind) {
	case FIELD_CONNECTION:
		used = strlen(hop->connection);
		if (used + f->value_len + 2 > sizeof(hop->connection))
			return (fail(p, 400, "Connection is too long"));
		hop->connection[used] = ',';
		memcpy(hop->connection + used + 1, f->value, f->value_len + 1);
		break;
	case FIELD_CONTENT_LENGTH:
		if (http_parse_length(f->value, &length) == -1)
			return (fail(p, 400, "Content-Length is not a number"));
		if (head->length != -1 && head->length != length)
			return (fail(p, 400, "two Content-Lengths differ"));
		head->length = length;
		break;
	case FIELD_EXPECT:
		if (strcasecmp(f->value, "100-continue") == 0)
			head->flags |= HEAD_CONTINUE;
		else if (f->value_len > 0)
			hop->strange_expect = 1;
		break;
	case FIELD_HOST:
		if (hop->host != NULL)
			return (fail(p, 400, "there are two Host fields"));
		hop->host = f->value;
		break;
	case FIELD_TE:
		if (http_list_has(f->value, "trailers"))
			head->flags |= HEAD_TRAILERS;
		break;
	case FIELD_TRANSFER_ENCODING:
		if (hop->chunked || strcasecmp(f->value, "chunked") != 0)
			return (
			    fail(p, 400, "Transfer-Encoding is not chunked"));
		hop->chunked = 1;
		break;
	case FIELD_UPGRADE:
		note_upgrade(f->value, head, hop);
		break;
	default:
		break;
	}
	return (0);
}

/* The fields that are meant for the far end. */
static struct fields
keep_fields(const char *connection)
{
	struct fields fields = fields_of(&all);

	buf_drop(&kept, kept.len);
	FIELDS_FOREACH(f, &fields) {
		/* Dropping a body's description would hide it from filters. */
		if (f.kind == FIELD_CONTENT_ENCODING ||
		    f.kind == FIELD_CONTENT_TYPE ||
		    (f.kind < FIELD_HOP &&
			(*connection == '\0' ||
			    !http_list_has(connection, f.name))))
			fields_add_field(&kept, &f);
	}
	return (fields_of(&kept));
}

static int
parse_fields(struct http1 *p, char *rest, struct head *head, struct hop *hop)
{
	struct fields fields;

	if (split_fields(p, rest) == -1)
		return (-1);
	fields = fields_of(&all);
	FIELDS_FOREACH(f, &fields)
		if (f.kind > FIELD_HOP && note_field(p, &f, head, hop) == -1)
			return (-1);
	if (hop->chunked && head->length != -1)
		return (fail(p, 400, "the body is both sized and chunked"));
	if (hop->chunked && (head->flags & HEAD_HTTP10))
		return (fail(p, 400, "an HTTP/1.0 body is chunked"));

	if (http_list_has(hop->connection, "close") ||
	    ((head->flags & HEAD_HTTP10) &&
		!http_list_has(hop->connection, "keep-alive")))
		head->flags |= HEAD_CLOSE;
	if (hop->websocket && http_list_has(hop->connection, "upgrade"))
		head->flags |= HEAD_WEBSOCKET;
	head->fields = keep_fields(hop->connection);
	return (0);
}

static void
expect_body(struct http1 *p, struct head *head, enum http1_state state)
{
	if (state == HTTP1_SIZED && head->length <= 0)
		state = HTTP1_DONE;
	if (state == HTTP1_DONE)
		head->flags |= HEAD_END;
	p->state = state;
	p->left = state == HTTP1_SIZED ? head->length : 0;
}

/* The length of an authority without its scheme's default port. */
static size_t
without_port(const char *authority, const char *port)
{
	const char *colon = strrchr(authority, ':');

	if (colon != NULL && strcmp(colon + 1, port) == 0)
		return (colon - authority);
	return (strlen(authority));
}

/* Cut scheme://authority/path in two, in the room that the scheme leaves. */
static int
split_absolute(struct http1 *p, char *target, struct head *head)
{
	int https = strncasecmp(target, "https://", 8) == 0;
	const char *host = head->authority, *port = https ? "443" : "80";
	char *authority, *path;
	size_t len;

	if (!https && strncasecmp(target, "http://", 7) != 0)
		return (fail(p, 400, "the request's target is malformed"));
	authority = target + 7 + https;
	len = strcspn(authority, "/?");
	path = authority + len;
	memmove(target, authority, len);
	target[len] = '\0';
	if (*path != '/')
		*--path = '/';
	head->authority = target;
	head->target = path;
	head->flags |= HEAD_ABSOLUTE | (https ? HEAD_HTTPS : 0);

	len = without_port(target, port);
	if (*host != '\0' &&
	    (without_port(host, port) != len ||
		strncasecmp(host, target, len) != 0))
		return (fail(p, 400, "Host and the request's target differ"));
	return (0);
}

ssize_t
http1_parse_request(struct http1 *p, const struct buf *in, struct head *head)
{
	char *rest, *line, *target, *version;
	struct hop hop = { 0 };
	ssize_t used;

	/* Some clients end a body with an extra line. */
	head->method = NULL;
	if (in->len == 1 && in->data[0] == '\r')
		return (0);
	if (in->len >= 2 && memcmp(in->data, "\r\n", 2) == 0)
		return (2);
	if ((used = take_lines(p, in, 1)) <= 0)
		return (used);

	rest = (char *)lines.data;
	line = next_line(&rest);
	version = rest - 2 - 8;
	version[-1] = '\0';
	if ((target = strchr(line, ' ')) == NULL ||
	    target - line > HTTP_METHOD_MAX ||
	    !http_is_token(line, target - line))
		return (fail(p, 400, "the request line is malformed"));
	*target++ = '\0';
	*head = (struct head){ .method = line,
		.target = target,
		.length = -1,
		.flags = version[7] == '0' ? HEAD_HTTP10 : 0 };

	if (parse_fields(p, rest, head, &hop) == -1)
		return (-1);
	if (hop.host == NULL && !(head->flags & HEAD_HTTP10))
		return (fail(p, 400, "there is no Host field"));
	if (hop.strange_expect)
		return (fail(p, 417, "only 100-continue may be expected"));
	head->authority = hop.host != NULL ? hop.host : "";
	if (strcmp(line, "CONNECT") == 0) {
		head->authority = target;
		head->target = "*";
	} else if (*target != '/' && *target != '*' &&
	    split_absolute(p, target, head) == -1)
		return (-1);
	if (!http_is_target(head->target))
		return (fail(p, 400, "the request's target is malformed"));

	expect_body(p, head, hop.chunked ? HTTP1_CHUNK_SIZE : HTTP1_SIZED);
	if (head->flags & (HEAD_END | HEAD_HTTP10))
		head->flags &= ~HEAD_CONTINUE;
	if ((head->flags & (HEAD_END | HEAD_HTTP10)) != HEAD_END)
		head->flags &= ~HEAD_WEBSOCKET;
	if (head->flags & HEAD_HTTP10)
		head->flags &= ~HEAD_UPGRADE;
	return (used);
}

ssize_t
http1_parse_response(struct http1 *p, const struct buf *in, const char *method,
    struct head *head)
{
	struct hop hop = { 0 };
	char *rest, *line;
	ssize_t used;

	if (in->len >= 8 && !is_version((const char *)in->data))
		return (fail(p, 502, "this is not HTTP/1"));
	if ((used = take_lines(p, in, 0)) <= 0)
		return (used);
	rest = (char *)lines.data;
	line = next_line(&rest);
	if (strlen(line) < 12 || line[8] != ' ' || line[9] == '0' ||
	    strspn(line + 9, "0123456789") != 3 ||
	    (line[12] != ' ' && line[12] != '\0'))
		return (fail(p, 502, "the status line is malformed"));
	*head = (struct head){ .status = (line[9] - '0') * 100 +
		    (line[10] - '0') * 10 + (line[11] - '0'),
		.reason = line + 12 + (line[12] == ' '),
		.length = -1,
		.flags = line[7] == '0' ? HEAD_HTTP10 : 0 };
	if (parse_fields(p, rest, head, &hop) == -1)
		return (-1);

	if (head->status < 200)
		return (used);
	if (head->status == 204 || head->status == 304 ||
	    strcmp(method, "HEAD") == 0)
		expect_body(p, head, HTTP1_DONE);
	else if (hop.chunked)
		expect_body(p, head, HTTP1_CHUNK_SIZE);
	else if (head->length != -1)
		expect_body(p, head, HTTP1_SIZED);
	else {
		expect_body(p, head, HTTP1_UNTIL_CLOSE);
		head->flags |= HEAD_CLOSE;
	}
	return (used);
}

/* Extensions are checked for control bytes, and never passed on. */
static ssize_t
parse_chunk_size(struct http1 *p, const struct buf *in)
{
	size_t len = in->len < CHUNK_LINE_MAX ? in->len : CHUNK_LINE_MAX, n;
	const char *line = (const char *)in->data, *lf, *s;

	if ((lf = memchr(line, '\n', len)) == NULL && len < CHUNK_LINE_MAX)
		return (0);
	if (lf == NULL || lf == line || lf[-1] != '\r' ||
	    !http_is_value(line, lf - 1 - line))
		return (fail(p, 400, "a chunk's size is malformed"));
	p->left = 0;
	for (n = 0; isxdigit((unsigned char)line[n]) && p->left >> 56 == 0; n++)
		p->left = p->left << 4 |
		    (line[n] <= '9' ? line[n] - '0' :
				      (line[n] | 0x20) - 'a' + 10);
	for (s = line + n; isblank((unsigned char)*s); s++)
		continue;
	if (n == 0 || (*s != ';' && line[n] != '\r'))
		return (fail(p, 400, "a chunk's size is malformed"));
	p->state = p->left > 0 ? HTTP1_CHUNK : HTTP1_TRAILERS;
	return (lf + 1 - line);
}

ssize_t
http1_parse_body(struct http1 *p, const struct buf *in, size_t max,
    struct http1_piece *piece)
{
	ssize_t used;

	*piece = (struct http1_piece){ in->data };
	if (in->len == 0)
		return (0);
	switch (p->state) {
	case HTTP1_UNTIL_CLOSE:
		piece->len = in->len < max ? in->len : max;
		return (piece->len);
	case HTTP1_SIZED:
	case HTTP1_CHUNK:
		piece->len = in->len < max ? in->len : max;
		if (piece->len > p->left)
			piece->len = p->left;
		if ((p->left -= piece->len) == 0)
			p->state = p->state == HTTP1_SIZED ? HTTP1_DONE :
							     HTTP1_CHUNK_END;
		return (piece->len);
	case HTTP1_CHUNK_SIZE:
		return (parse_chunk_size(p, in));
	case HTTP1_CHUNK_END:
		if (memcmp(in->data, "\r\n", in->len < 2 ? 1 : 2) != 0)
			return (
			    fail(p, 400, "a chunk is longer than its size"));
		if (in->len < 2)
			return (0);
		p->state = HTTP1_CHUNK_SIZE;
		return (2);
	case HTTP1_TRAILERS:
		if ((used = take_lines(p, in, 0)) <= 0)
			return (used);
		if (split_fields(p, (char *)lines.data) == -1)
			return (-1);
		piece->trailers = keep_fields("");
		p->state = HTTP1_DONE;
		return (used);
	default:
		return (0);
	}
}
