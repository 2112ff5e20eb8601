/* Framing, for api and the bridges alike. */

#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "base/util.h"
#include "dialect.h"

json_t *
dialect_string(const char *s)
{
	json_t *value;
	size_t size;
	char *escaped;

	if ((value = json_string(s != NULL ? s : "")) != NULL || s == NULL)
		return (value);
	size = 4 * strlen(s) + 1;
	escaped = xcalloc(1, size);
	text_escape(escaped, size, s, strlen(s), TEXT_KEEP_LINES);
	value = json_string(escaped);
	free(escaped);
	return (value);
}

static int
append(const char *text, size_t len, void *out)
{
	buf_add(out, text, len);
	return (0);
}

void
dialect_add_json(struct buf *out, json_t *value)
{
	if (json_dump_callback(value, append, out, JSON_COMPACT) == -1)
		fatalx("cannot write JSON");
	json_decref(value);
}

void
dialect_add_frame(struct buf *out, int flags, json_t *value)
{
	size_t start = out->len;
	uint32_t len;

	buf_add(out, (unsigned char[FRAME_HEADER]){ flags }, FRAME_HEADER);
	dialect_add_json(out, value);
	len = htobe32(out->len - start - FRAME_HEADER);
	memcpy(out->data + start + 1, &len, sizeof(len));
}

ssize_t
dialect_next_frame(const struct buf *in, size_t max)
{
	uint32_t len;

	if (in->len < FRAME_HEADER)
		return (0);
	memcpy(&len, in->data + 1, sizeof(len));
	len = be32toh(len);
	if (in->data[0] != 0 || len > max)
		return (-1);
	return (in->len - FRAME_HEADER < len ? 0 : FRAME_HEADER + (ssize_t)len);
}

static const char *
connect_code(unsigned int status)
{
	switch (status) {
	case 400:
	case 413:
	case 415:
		return ("invalid_argument");
	case 401:
		return ("unauthenticated");
	case 403:
		return ("permission_denied");
	case 404:
		return ("not_found");
	case 409:
		return ("already_exists");
	case 429:
		/* The SDKs take this for a rate limit, and a full disk is none.
		 */
		return ("resource_exhausted");
	case 501:
		return ("unimplemented");
	case 502:
		return ("unavailable");
	case 408:
	case 504:
		return ("deadline_exceeded");
	default:
		return ("internal");
	}
}

unsigned int
dialect_add_failure(
    struct buf *out, enum dialect dialect, unsigned int status, const char *why)
{
	json_t *error;

	if (dialect == DIALECT_LINES) {
		buf_add_text(out, why);
		return (status);
	}
	error = json_pack("{so so}", "code",
	    dialect == DIALECT_UNARY || dialect == DIALECT_STREAM ?
		json_string(connect_code(status)) :
		json_integer(status),
	    "message", dialect_string(why));
	if (dialect != DIALECT_STREAM) {
		dialect_add_json(out, error);
		return (status);
	}
	dialect_add_frame(out, FRAME_LAST, json_pack("{so}", "error", error));
	return (200);
}

const char *
dialect_content_type(enum dialect dialect, unsigned int status)
{
	if (dialect == DIALECT_STREAM)
		return ("application/connect+json");
	if (dialect == DIALECT_BYTES && status == 200)
		return ("application/octet-stream");
	if (dialect == DIALECT_TEXT && status == 200)
		return ("text/plain; version=0.0.4");
	if (dialect == DIALECT_LINES && status != 200)
		return ("text/plain; charset=utf-8");
	return ("application/json");
}
