/*
 * A token endpoint's reply, from OAuth (RFC 6749, 5) or GitHub.  The server has
 * just been sent the secret, so none of its words are passed on.
 */

#include <sys/param.h>

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <jansson.h>

#include "base/record.h"
#include "base/util.h"
#include "proto/gateway.h"
#include "answer.h"

#define YEAR		(365 * 24 * 60 * 60)
#define GITHUB_LIFE	(60 * 60)
#define UNREADABLE_LIFE 60 /* for an expiry in a form that is not known */

/* Servers give numbers as strings too.  Returns 0 if it is neither. */
static int
read_number(const json_t *given, double *number)
{
	const char *text = json_string_value(given);
	char *end;

	if (text == NULL) {
		*number = json_number_value(given);
		return (json_is_number(given));
	}
	*number = strtod(text, &end);
	return (end != text && *end == '\0');
}

/* Seconds since 1970, or RFC 3339.  Returns 0 if it is neither. */
static int
read_time(const json_t *given, double *when)
{
	const char *text = json_string_value(given);
	struct tm tm = { 0 }, zone = { 0 };

	if (read_number(given, when))
		return (1);
	if (text == NULL ||
	    (text = strptime(text, "%Y-%m-%dT%H:%M:%S", &tm)) == NULL)
		return (0);
	strptime(text + strspn(text, ".0123456789"), "%z", &zone);
	*when = (double)(timegm(&tm) - zone.tm_gmtoff);
	return (1);
}

static int
is_given(const json_t *value)
{
	return (value != NULL && !json_is_null(value));
}

/* In seconds; 0 if the server does not say, and -1 if it is over. */
static int64_t
life_of(const json_t *reply, int64_t now)
{
	const json_t *in = json_object_get(reply, "expires_in");
	const json_t *at = json_object_get(reply, "expires_at");
	double seconds;

	if (!read_number(in, &seconds)) {
		if (!read_time(at, &seconds))
			return (
			    is_given(in) || is_given(at) ? UNREADABLE_LIFE : 0);
		/* GitHub gives a time by its own clock, which ours may lag. */
		seconds = MIN(seconds - (double)now, GITHUB_LIFE);
	}
	return (seconds > 0 ? (int64_t)MAX(MIN(seconds, YEAR), 1) : -1);
}

static int
is_usable(const char *token)
{
	size_t len = 0;

	while (isgraph((unsigned char)token[len]))
		len++;
	return (token[len] == '\0' && len >= SECRET_MIN && len <= SECRET_MAX);
}

static void
read_error(struct answer *a, long status, const json_t *reply)
{
	static const char *const known[][2] = {
		{ "invalid_client", "check the client_id and the secret" },
		{ "unauthorized_client",
		    "let the client use the grant client_credentials" },
		{ "unsupported_grant_type",
		    "let the client use the grant client_credentials" },
		{ "invalid_scope", "check the scope" },
		{ "invalid_grant", "check the client's settings there" },
		{ "invalid_request", "check the scope and the params" },
	};
	const char *error = record_text(reply, "error"), *name = "";
	const char *advice = "check the credential's settings";

	if (status >= 500 || status == 408 || status == 429 ||
	    strcmp(error, "temporarily_unavailable") == 0 ||
	    strcasestr(record_text(reply, "message"), "rate limit") != NULL) {
		a->outcome = TOKEN_OUTAGE;
		snprintf(
		    a->why, sizeof(a->why), "the server answered %ld", status);
		return;
	}
	if (status == 401)
		advice = "check the id, the secret and this host's clock";
	else if (status == 404)
		advice = "check the URL, or the app's installation";
	else if (status == 422)
		advice = "check the repositories and permissions";
	else if (status < 300 && *error == '\0')
		advice = "it held no token of 12 bytes or more; check the URL";
	for (size_t i = 0; i < nitems(known); i++)
		if (strcmp(error, known[i][0]) == 0) {
			name = known[i][0];
			advice = known[i][1];
		}
	a->outcome = TOKEN_REFUSED;
	a->blames_login = status == 401 || strstr(name, "_client") != NULL ||
	    (status == 400 &&
		(*name == '\0' || strcmp(name, "invalid_request") == 0));
	snprintf(a->why, sizeof(a->why), "the server answered %ld%s%s; %s",
	    status, *name != '\0' ? " " : "", name, advice);
}

void
answer_read(struct answer *a, long status, const struct buf *body, int64_t now)
{
	json_t *reply = json_loadb(
	    body->len > 0 ? (const char *)body->data : "", body->len, 0, NULL);
	const char *token = record_text(reply, "access_token");
	int64_t life = life_of(reply, now);

	*a = (struct answer){ TOKEN_WRITTEN };
	if (*token == '\0')
		token = record_text(reply, "token");
	if (status < 200 || status >= 300 || !is_usable(token))
		read_error(a, status, reply);
	else if (life == -1)
		*a = (struct answer){ TOKEN_OUTAGE,
			.why =
			    "the token that it gave has already expired; check "
			    "this host's clock, and the life of tokens there" };
	else {
		buf_add_text(&a->token, token);
		a->seconds = life;
	}
	json_decref(reply);
}
