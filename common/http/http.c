/* HTTP's semantics (RFC 9110), for text from guests, servers and edge alike. */

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/util.h"
#include "http/http.h"

/* clang-format off */
#define KNOWN(name, kind) { name, sizeof(name) - 1, kind }
/* clang-format on */

/* By length. */
static const struct {
	const char *name;
	size_t len;
	enum field_kind kind;
} known[] = {
	KNOWN("te", FIELD_TE),
	KNOWN("etag", FIELD_ETAG),
	KNOWN("host", FIELD_HOST),
	KNOWN("range", FIELD_RANGE),
	KNOWN("cookie", FIELD_COOKIE),
	KNOWN("digest", FIELD_DIGEST),
	KNOWN("expect", FIELD_EXPECT),
	KNOWN("alt-svc", FIELD_ALT_SVC),
	KNOWN("upgrade", FIELD_UPGRADE),
	KNOWN("x-ms-range", FIELD_RANGE),
	KNOWN("connection", FIELD_CONNECTION),
	KNOWN("keep-alive", FIELD_HOP),
	KNOWN("content-md5", FIELD_DIGEST),
	KNOWN("repr-digest", FIELD_DIGEST),
	KNOWN("x-goog-hash", FIELD_DIGEST),
	KNOWN("content-type", FIELD_CONTENT_TYPE),
	KNOWN("content-range", FIELD_CONTENT_RANGE),
	KNOWN("grpc-encoding", FIELD_GRPC_ENCODING),
	KNOWN("request-range", FIELD_RANGE),
	KNOWN("x-http-method", FIELD_METHOD_OVERRIDE),
	KNOWN("x-rewrite-url", FIELD_TARGET_OVERRIDE),
	KNOWN("content-digest", FIELD_DIGEST),
	KNOWN("x-original-url", FIELD_TARGET_OVERRIDE),
	KNOWN("content-length", FIELD_CONTENT_LENGTH),
	KNOWN("http2-settings", FIELD_HOP),
	KNOWN("accept-encoding", FIELD_ACCEPT_ENCODING),
	KNOWN("content-encoding", FIELD_CONTENT_ENCODING),
	KNOWN("proxy-connection", FIELD_HOP),
	KNOWN("transfer-encoding", FIELD_TRANSFER_ENCODING),
	KNOWN("x-method-override", FIELD_METHOD_OVERRIDE),
	KNOWN("proxy-authenticate", FIELD_HOP),
	KNOWN("proxy-authorization", FIELD_HOP),
	KNOWN("grpc-accept-encoding", FIELD_GRPC_ACCEPT_ENCODING),
	KNOWN("x-http-method-override", FIELD_METHOD_OVERRIDE),
	KNOWN("connect-accept-encoding", FIELD_GRPC_ACCEPT_ENCODING),
	KNOWN("connect-content-encoding", FIELD_GRPC_ENCODING),
	KNOWN("sec-websocket-extensions", FIELD_WEBSOCKET_EXTENSIONS),
};

static enum field_kind
field_kind(const char *name, size_t len)
{
	for (size_t i = 0; i < nitems(known) && known[i].len <= len; i++)
		if (known[i].len == len && known[i].name[0] == (*name | 0x20) &&
		    strncasecmp(known[i].name, name, len) == 0)
			return (known[i].kind);
	return (FIELD_OTHER);
}

int
fields_next(const struct fields *fields, struct field *f)
{
	size_t at = 0;

	if (f->name != NULL)
		at = f->value - fields->data + f->value_len + 1;
	if (at >= fields->len)
		return (0);
	f->name = fields->data + at;
	f->name_len = strlen(f->name);
	f->value = f->name + f->name_len + 1;
	f->value_len = strlen(f->value);
	f->kind = field_kind(f->name, f->name_len);
	return (1);
}

void
fields_add(struct buf *b, const char *name, size_t name_len, const char *value,
    size_t value_len)
{
	char *p = buf_reserve(b, name_len + value_len + 2);

	p = mempcpy(p, name, name_len);
	*p++ = '\0';
	p = mempcpy(p, value, value_len);
	*p = '\0';
	b->len += name_len + value_len + 2;
}

void
fields_add_text(struct buf *b, const char *name, const char *value)
{
	fields_add(b, name, strlen(name), value, strlen(value));
}

void
fields_add_field(struct buf *b, const struct field *f)
{
	buf_add(b, f->name, f->name_len + f->value_len + 2);
}

struct fields
fields_of(const struct buf *b)
{
	return ((struct fields){ (const char *)b->data, b->len });
}

int
fields_are_whole(const struct fields *fields)
{
	size_t at = 0, n = 0;

	for (; at < fields->len; n++)
		at += strnlen(fields->data + at, fields->len - at) + 1;
	return (at == fields->len && n % 2 == 0);
}

int
fields_are_valid(const struct fields *fields)
{
	FIELDS_FOREACH(f, fields)
		if (f.kind >= FIELD_HOP || !http_is_token(f.name, f.name_len) ||
		    !http_is_value(f.value, f.value_len))
			return (0);
	return (1);
}

int
http_is_token(const char *s, size_t len)
{
	/* A bit for each letter, digit and one of !#$%&'*+-.^_`|~ */
	static const uint64_t tchar[4] = { 0x03ff6cfa00000000,
		0x57ffffffc7fffffe };

	for (size_t i = 0; i < len; i++) {
		unsigned char c = s[i];

		if (!(tchar[c / 64] >> c % 64 & 1))
			return (0);
	}
	return (len > 0);
}

int
http_is_value(const char *s, size_t len)
{
	for (size_t i = 0; i < len; i++)
		if (((unsigned char)s[i] < ' ' && s[i] != '\t') || s[i] == 0x7f)
			return (0);
	return (1);
}

int
http_is_target(const char *s)
{
	if (*s != '/')
		return (strcmp(s, "*") == 0);
	for (; *s != '\0'; s++)
		if ((unsigned char)*s <= ' ' || *s == 0x7f || *s == '#')
			return (0);
	return (1);
}

int
http_parse_length(const char *s, int64_t *length)
{
	size_t digits = strspn(s, "0123456789");

	if (digits == 0 || digits > 18 || s[digits] != '\0')
		return (-1);
	for (*length = 0; *s != '\0'; s++)
		*length = *length * 10 + (*s - '0');
	return (0);
}

int
http_list_next(const char **list, const char **item, size_t *len)
{
	*item = *list + strspn(*list, ", \t");
	*len = strcspn(*item, ",");
	*list = *item + *len;
	while (*len > 0 && isblank((unsigned char)(*item)[*len - 1]))
		(*len)--;
	return (*len > 0);
}

int
http_list_has(const char *list, const char *word)
{
	const char *item;
	size_t len;

	while (http_list_next(&list, &item, &len))
		if (len == strlen(word) && strncasecmp(item, word, len) == 0)
			return (1);
	return (0);
}

/* For our own answers, and for HTTP/2's, which come without one. */
const char *
http_reason(unsigned int status)
{
	static const struct {
		unsigned int status;
		const char *reason;
	} reasons[] = {
		{ 100, "Continue" },
		{ 101, "Switching Protocols" },
		{ 200, "OK" },
		{ 201, "Created" },
		{ 204, "No Content" },
		{ 303, "See Other" },
		{ 400, "Bad Request" },
		{ 401, "Unauthorized" },
		{ 403, "Forbidden" },
		{ 404, "Not Found" },
		{ 405, "Method Not Allowed" },
		{ 408, "Request Timeout" },
		{ 409, "Conflict" },
		{ 413, "Content Too Large" },
		{ 415, "Unsupported Media Type" },
		{ 417, "Expectation Failed" },
		{ 429, "Too Many Requests" },
		{ 431, "Request Header Fields Too Large" },
		{ 500, "Internal Server Error" },
		{ 501, "Not Implemented" },
		{ 502, "Bad Gateway" },
		{ 503, "Service Unavailable" },
		{ 504, "Gateway Timeout" },
		{ 507, "Insufficient Storage" },
	};

	for (size_t i = 0; i < nitems(reasons); i++)
		if (reasons[i].status == status)
			return (reasons[i].reason);
	return ("");
}

const char *
http_refusal(
    struct head *head, unsigned int status, const char *error, const char *why)
{
	static struct buf fields;
	static char body[1040];
	char details[1000], value[1100];
	size_t n;

	/* A structured field's string is printable ASCII. */
	for (n = 0; why[n] != '\0' && n < sizeof(details) - 1; n++) {
		details[n] = why[n];
		if (why[n] == '"')
			details[n] = '\'';
		else if (why[n] < ' ' || why[n] > '~' || why[n] == '\\')
			details[n] = '?';
	}
	details[n] = '\0';
	snprintf(value, sizeof(value), "spaced; error=%s; details=\"%s\"",
	    error, details);

	buf_drop(&fields, fields.len);
	fields_add_text(&fields, "Content-Type", "text/plain");
	fields_add_text(&fields, "Cache-Control", "no-store");
	fields_add_text(&fields, "Proxy-Status", value);
	*head = (struct head){ .status = status,
		.reason = http_reason(status),
		.length = snprintf(
		    body, sizeof(body), "spaced gateway: %s\n", details),
		.fields = fields_of(&fields) };
	return (body);
}
