/* The log's format.  Unprivileged; trusts neither events nor the file. */

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include <openssl/evp.h>

#include "base/util.h"
#include "line.h"

#define OPENING	 "{\"v\":1,\"seq\":"
#define PREV	 ",\"prev\":\""
#define HASH	 ",\"hash\":\""
#define CLOSING	 "}\n"
#define LEN(s)	 (sizeof(s) - 1)
#define HASH_END (LEN(HASH) + HASH_LEN + 1 + LEN(CLOSING))
#define PREV_END (LEN(PREV) + HASH_LEN + 1 + HASH_END)

/* Plain ASCII cannot disturb a terminal, or hide the end of a line. */
#define DUMP_FLAGS (JSON_COMPACT | JSON_ENSURE_ASCII)

/* They lead every line, so that filters need not parse the rest. */
static const char *const leading[] = { "event", "sandbox", "client" };

/* OpenSSL's uses the processor's own instructions. */
static EVP_MD_CTX *sha256;

void
line_init(void)
{
	if (!OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG |
		    OPENSSL_INIT_NO_LOAD_CRYPTO_STRINGS |
		    OPENSSL_INIT_NO_ATEXIT,
		NULL) ||
	    (sha256 = EVP_MD_CTX_new()) == NULL ||
	    !EVP_DigestInit_ex2(
		sha256, EVP_MD_fetch(NULL, "SHA256", NULL), NULL))
		fatalx("cannot set up SHA-256");
}

static void
digest(char hex[HASH_LEN], const void *data, size_t len)
{
	static const char digits[] = "0123456789abcdef";
	uint8_t sum[HASH_LEN / 2];

	if (!EVP_DigestInit_ex2(sha256, NULL, NULL) ||
	    !EVP_DigestUpdate(sha256, data, len) ||
	    !EVP_DigestFinal_ex(sha256, sum, NULL))
		fatalx("SHA-256 failed");
	for (size_t i = 0; i < sizeof(sum); i++) {
		hex[2 * i] = digits[sum[i] >> 4];
		hex[2 * i + 1] = digits[sum[i] & 0xf];
	}
}

struct link
link_origin(void)
{
	struct link link = { 0 };

	memset(link.hash, '0', HASH_LEN);
	return (link);
}

struct link
link_after(const struct line *line)
{
	struct link link = { line->seq };

	memcpy(link.hash, line->hash, HASH_LEN);
	return (link);
}

json_t *
line_event(const void *data, size_t len)
{
	static const char *const ours[] = { "v", "seq", "time", "prev",
		"hash" };
	json_t *event, *value;
	int valid;

	event = json_loadb(
	    data, len, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, NULL);
	valid = json_is_string(json_object_get(event, "event"));
	for (size_t i = 0; i < nitems(ours); i++)
		if (json_object_get(event, ours[i]) != NULL)
			valid = 0;
	for (size_t i = 0; i < nitems(leading); i++)
		if ((value = json_object_get(event, leading[i])) != NULL &&
		    !json_is_string(value) && !json_is_null(value))
			valid = 0;
	if (valid)
		return (event);
	json_decref(event);
	return (NULL);
}

static int
add_text(const char *text, size_t len, void *out)
{
	buf_add(out, text, len);
	return (0);
}

static void
add_json(struct buf *out, const json_t *value, size_t flags)
{
	if (json_dump_callback(value, add_text, out, DUMP_FLAGS | flags) == -1)
		fatalx("out of memory");
}

static void
add_hash(struct buf *out, const char *label, const char hash[HASH_LEN])
{
	buf_add_text(out, label);
	buf_add(out, hash, HASH_LEN);
	buf_add_text(out, "\"");
}

void
line_members(struct buf *out, json_t *event)
{
	json_t *value;

	for (size_t i = 0; i < nitems(leading); i++) {
		buf_add_text(out, ",\"");
		buf_add_text(out, leading[i]);
		buf_add_text(out, "\":");
		value = json_object_get(event, leading[i]);
		add_json(
		    out, value != NULL ? value : json_null(), JSON_ENCODE_ANY);
		json_object_del(event, leading[i]);
	}
	if (json_object_size(event) > 0) {
		buf_add_text(out, ",");
		add_json(out, event, JSON_EMBED);
	}
}

void
line_seal(
    struct buf *out, struct link *last, int64_t ms, const struct buf *members)
{
	static char time[TIME_SIZE];
	static int64_t time_ms = -1;
	size_t start = out->len;
	char text[128];

	if (ms != time_ms)
		text_time(time, time_ms = ms);
	snprintf(text, sizeof(text), OPENING "%" PRIu64 ",\"time\":\"%s\"",
	    ++last->seq, time);
	buf_add_text(out, text);
	buf_add(out, members->data, members->len);
	add_hash(out, PREV, last->hash);
	digest(last->hash, out->data + start, out->len - start);
	add_hash(out, HASH, last->hash);
	buf_add_text(out, CLOSING);
}

void
line_format(struct buf *out, struct link *last, int64_t ms, json_t *event)
{
	struct buf members = { 0 };

	line_members(&members, event);
	line_seal(out, last, ms, &members);
	buf_free(&members);
}

int
line_parse(struct line *line, const char *text, size_t len)
{
	const char *end = text + len, *p = text + LEN(OPENING);

	if (len <= LEN(OPENING) + PREV_END ||
	    memcmp(text, OPENING, LEN(OPENING)) != 0 ||
	    memcmp(end - PREV_END, PREV, LEN(PREV)) != 0 ||
	    memcmp(end - HASH_END, HASH, LEN(HASH)) != 0 ||
	    memcmp(end - LEN("\"" CLOSING), "\"" CLOSING, LEN("\"" CLOSING)) !=
		0)
		return (-1);
	*line = (struct line){ text, len, 0, end - PREV_END + LEN(PREV),
		end - HASH_END + LEN(HASH) };
	for (int n = 0; n < 18 && isdigit((unsigned char)*p); n++)
		line->seq = line->seq * 10 + (*p++ - '0');
	return (*p == ',' && line->seq > 0 ? 0 : -1);
}

int
line_is_intact(const struct line *line)
{
	char hash[HASH_LEN];

	digest(hash, line->text, line->len - HASH_END);
	return (memcmp(hash, line->hash, HASH_LEN) == 0);
}

int
line_follows(const struct line *line, const struct link *link)
{
	return (line->seq == link->seq + 1 &&
	    memcmp(line->prev, link->hash, HASH_LEN) == 0);
}

/*
 * Whether a leading field's string begins with s, or is s if whole.  Quotes
 * within strings are escaped, so the first label found is the field's own.
 */
static int
field_has(const struct line *line, const char *label, const char *s, int whole)
{
	const char *end = line->text + line->len, *p;
	size_t len = strlen(s);

	if (len == 0)
		return (1);
	if ((p = memmem(line->text, line->len, label, strlen(label))) == NULL)
		return (0);
	p += strlen(label);
	return ((size_t)(end - p) >= len + 2 && p[0] == '"' &&
	    memcmp(p + 1, s, len) == 0 && (!whole || p[len + 1] == '"'));
}

int
line_matches(const struct line *line, const struct audit_read *filter)
{
	return (line->seq > filter->after &&
	    field_has(line, ",\"sandbox\":", filter->sandbox, 0) &&
	    field_has(line, ",\"client\":", filter->client, 1) &&
	    (!filter->denied ||
		(field_has(line, ",\"event\":", "egress", 1) &&
		    field_has(line, ",\"verdict\":", "deny", 1))));
}
