/*
 * Injection.  This runs in uplink and handles a secret; the headers are the
 * guest's, of a request that the policy has given this credential.
 */

#include <string.h>
#include <strings.h>

#include "base/base64.h"
#include "base/util.h"
#include "inject.h"

/* So that a header full of placeholders cannot grow without bound. */
#define SWAPS_MAX 16

static int
text_is(const void *text, size_t len, const char *s)
{
	return (strlen(s) == len && strncasecmp(text, s, len) == 0);
}

static int
text_begins(const char *text, size_t len, const char *s)
{
	return (len >= strlen(s) && strncasecmp(text, s, strlen(s)) == 0);
}

static int
text_has_any(const char *text, size_t len, const char *const words[], size_t n)
{
	for (size_t at = 0; at < len; at++)
		for (size_t i = 0; i < n; i++)
			if (text_begins(text + at, len - at, words[i]))
				return (1);
	return (0);
}

/*
 * Servers store other headers, or cut them up or decode them and echo the
 * result, which the scrubber does not know for a secret.
 */
static int
header_is_for_secrets(const char *name, size_t len)
{
	static const char *const words[] = { "auth", "cookie", "credential",
		"key", "password", "secret", "token", "websocket-protocol" };
	static const char *const others[] = { "-meta-", "idempotency",
		"websocket-key" };

	return (text_has_any(name, len, words, nitems(words)) &&
	    !text_has_any(name, len, others, nitems(others)));
}

static const char *
placeholder_find(const struct injection *in, const void *text, size_t len)
{
	if (len < PLACEHOLDER_LEN)
		return (NULL);
	return (
	    memmem(text, len, in->credential->placeholder, PLACEHOLDER_LEN));
}

static void
swap(struct injection *in, const char *text, size_t len, struct buf *out)
{
	const char *end = text + len, *found;

	while (in->swaps < SWAPS_MAX &&
	    (found = placeholder_find(in, text, end - text)) != NULL) {
		buf_add(out, text, found - text);
		buf_add(out, in->secret, in->secret_len);
		text = found + PLACEHOLDER_LEN;
		in->swaps++;
	}
	buf_add(out, text, end - text);
}

/* Add a Basic value, and wipe and free the login that it is made of. */
static void
basic_add(struct buf *out, struct buf *login)
{
	buf_add_text(out, "Basic ");
	base64_add(out, login->data, login->len);
	buf_wipe(login);
}

/*
 * Whether the placeholder is all that a login proves.  A forge ignores the user
 * name beside a token, so PLACEHOLDER:TOKEN would be the guest's own account.
 */
static int
basic_is_ours(const struct injection *in, const struct buf *login)
{
	const unsigned char *colon = memchr(login->data, ':', login->len);
	size_t user, password;

	if (colon == NULL)
		return (0);
	user = colon - login->data;
	password = login->len - user - 1;
	if (password == PLACEHOLDER_LEN &&
	    placeholder_find(in, colon + 1, password) != NULL)
		return (1);
	return (user == PLACEHOLDER_LEN &&
	    (password <= 1 || text_is(colon + 1, password, "x-oauth-basic")));
}

/* Returns 1 if value is a Basic login with the placeholder, now swapped. */
static int
basic_swap(struct injection *in, const char *value, size_t len, struct buf *out)
{
	struct buf sent = { 0 }, login = { 0 };
	size_t skip = strlen("Basic ");
	int found;

	if (!text_begins(value, len, "Basic "))
		return (0);
	while (skip < len && value[skip] == ' ')
		skip++;
	found = base64_decode(&sent, value + skip, len - skip) == 0 &&
	    placeholder_find(in, sent.data, sent.len) != NULL;
	if (found &&
	    (in->credential->kind == CREDENTIAL_PLAIN ||
		(in->credential->kind == CREDENTIAL_HEADER &&
		    basic_is_ours(in, &sent)))) {
		swap(in, (const char *)sent.data, sent.len, &login);
		basic_add(out, &login);
	}
	buf_free(&sent);
	return (found);
}

/* The guest sent the header that the credential sets.  One of the two goes. */
static enum inject_action
inject_own(struct injection *in, const char *value, size_t len, struct buf *out)
{
	size_t start = out->len;
	int ours;

	if (in->sent)
		return (INJECT_DROP);
	ours = basic_swap(in, value, len, out) ||
	    placeholder_find(in, value, len) != NULL;
	if (out->len == start && (ours || !in->credential->keep_guest))
		return (INJECT_DROP);
	in->sent = 1;
	return (ours ? INJECT_REPLACE : INJECT_KEEP);
}

enum inject_action
inject_header(struct injection *in, const char *name, size_t name_len,
    const char *value, size_t len, struct buf *out)
{
	const struct credential *c = in->credential;

	if (c->header != NULL)
		return (text_is(name, name_len, c->header) ?
			inject_own(in, value, len, out) :
			INJECT_KEEP);
	if (c->kind != CREDENTIAL_PLAIN || text_is(name, name_len, "Host"))
		return (INJECT_KEEP);
	if (text_is(name, name_len, "Authorization")) {
		if (text_begins(value, len, "AWS4-"))
			return (INJECT_SIGNED);
		if (basic_swap(in, value, len, out))
			return (INJECT_REPLACE);
	}
	if (placeholder_find(in, value, len) == NULL)
		return (INJECT_KEEP);
	if (!header_is_for_secrets(name, name_len))
		return (INJECT_MISPLACED);
	swap(in, value, len, out);
	return (INJECT_REPLACE);
}

const char *
inject_finish(struct injection *in, struct buf *out)
{
	const struct credential *c = in->credential;
	struct buf login = { 0 };
	const char *mark;

	if (c->header == NULL || in->sent)
		return (NULL);
	in->sent = 1;
	if (c->kind == CREDENTIAL_BASIC) {
		buf_add_text(&login, c->basic_user);
		buf_add(&login, ":", 1);
		buf_add(&login, in->secret, in->secret_len);
		basic_add(out, &login);
		return (c->header);
	}
	mark = strstr(c->value, SECRET_MARK);
	buf_add(out, c->value, mark - c->value);
	buf_add(out, in->secret, in->secret_len);
	mark += strlen(SECRET_MARK);
	buf_add_text(out, mark);
	return (c->header);
}
