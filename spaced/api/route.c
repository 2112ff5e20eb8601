/*
 * From a request to its handler: who sent it, whether it is well-formed, and
 * the sandbox that it is about.  Nothing of a body is read for a stranger.
 */

#include <bsd/string.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/record.h"
#include "base/units.h"
#include "base/util.h"
#include "proto/ctl.h"
#include "console.h"
#include "engine.h"
#include "form.h"
#include "keys.h"
#include "ports.h"
#include "relay.h"
#include "route.h"
#include "sandboxes.h"
#include "sessions.h"
#include "share.h"

#define BEARER		"Bearer "
#define JSON_VALUE_SIZE 256 /* about what jansson takes for "{}" */

const char *
route_text(const json_t *object, const char *key)
{
	const char *s = record_text(object, key);

	return (*s != '\0' ? s : NULL);
}

const char *
route_encoding(const struct exchange *x)
{
	const char *s = exchange_field(x, "Content-Encoding");

	return (s != NULL && strcasecmp(s, "identity") != 0 ? s : NULL);
}

int
route_add_pairs(struct exchange *x, struct buf *args, uint32_t key, json_t *map)
{
	const char *name;
	json_t *value;
	char *pair;

	json_object_foreach(map, name, value) {
		if (strchr(name, '=') != NULL) {
			exchange_fail(
			    x, 400, "the key %.64s holds a \"=\"", name);
			return (-1);
		}
		pair = xasprintf("%s=%s", name, json_string_value(value));
		attr_add_string(args, key, pair);
		free(pair);
	}
	return (0);
}

void
route_add_number(const json_t *object, const char *name, struct buf *args,
    uint32_t key, uint64_t unit)
{
	if (json_is_integer(json_object_get(object, name)))
		attr_add_number(args, key, record_number(object, name) * unit);
}

void
route_add_cold(const struct exchange *x, struct buf *args)
{
	if (json_is_false(json_object_get(x->request, "memory")))
		attr_add_number(args, A_COLD, 1);
}

int
route_add_force(struct exchange *x, struct buf *args)
{
	const char *force = route_text(x->params, "force");

	if (force == NULL || strcmp(force, "false") == 0)
		return (0);
	if (strcmp(force, "true") == 0) {
		attr_add_number(args, A_FORCE, 1);
		return (0);
	}
	exchange_fail(x, 400, "force must be true or false");
	return (-1);
}

int
route_param_number(
    struct exchange *x, const char *name, uint64_t max, uint64_t *n)
{
	const char *text = route_text(x->params, name);

	if (text == NULL || units_parse_number(text, 0, max, n) == 0)
		return (0);
	exchange_fail(
	    x, 400, "%s must be a number from 0 to %" PRIu64, name, max);
	return (-1);
}

int
route_check_search(struct exchange *x)
{
	if (strlen(record_text(x->params, "search")) <= ROUTE_SEARCH_MAX)
		return (0);
	exchange_fail(x, 400, "search has %d bytes at most", ROUTE_SEARCH_MAX);
	return (-1);
}

int
route_check(struct exchange *x, json_t *object, const char *list)
{
	const char *key, *wanted;

	if ((key = form_check(object, list != NULL ? list : "", &wanted)) ==
	    NULL)
		return (0);
	if (wanted != NULL)
		exchange_fail(x, 400, "%.64s must be %s", key, wanted);
	else
		exchange_fail(x, 501, "%.64s is not supported by spaced", key);
	return (-1);
}

void
route_not_found(struct exchange *x, const char *reason)
{
	exchange_fail(x, x->route->flags & ROUTE_GUEST ? 502 : 404,
	    "sandbox %.64s was not found%s%s", x->subject ? x->subject : "",
	    reason != NULL ? ": " : "", reason != NULL ? reason : "");
}

static void
on_woken(struct exchange *x, json_t *sandbox UNUSED)
{
	x->route->fn(x);
}

/* The engine would take a prefix too, which no program means. */
static int
is_called(const json_t *sandbox, const char *word)
{
	const char *name = route_text(sandbox, "name");

	return (strcmp(route_text(sandbox, "id"), word) == 0 ||
	    (name != NULL && strcmp(name, word) == 0));
}

void
route_deny(struct exchange *x, const char *why)
{
	engine_report(x, why);
	exchange_fail(x, 401, "%s", why);
}

static void
refuse_paused(struct exchange *x)
{
	const char *reason = route_text(x->sandbox, "reason");
	char *why;

	why = xasprintf("it is paused; connect to it first%s%s%s",
	    reason ? " (" : "", reason ? reason : "", reason ? ")" : "");
	route_not_found(x, why);
	free(why);
}

static void
on_shown(struct exchange *x, json_t *sandbox)
{
	const char *state = route_text(sandbox, "state");
	const char *meant = exchange_field(x, "E2b-Sandbox-Id");
	int flags = x->route->flags;

	if (!is_called(sandbox, x->subject)) {
		route_not_found(x, NULL);
		return;
	}
	if ((flags & ROUTE_GUEST) && x->port == 0 && meant != NULL &&
	    !is_called(sandbox, meant)) {
		route_deny(x, "the access token is another sandbox's");
		return;
	}
	x->sandbox = json_incref(sandbox);
	if (ports_is_stranger(x) && ports_admit(x) == -1)
		return;
	if ((strcmp(state, "ended") == 0 && !(flags & ROUTE_EVEN_ENDED)) ||
	    (sandbox_is_lost(sandbox) && !(flags & ROUTE_EVEN_FAILED)))
		route_not_found(x, route_text(sandbox, "reason"));
	else if (x->trouble != NULL && !sandbox_is_paused(sandbox))
		exchange_fail(x, 500, "%s", x->trouble);
	else if (!(flags & ROUTE_GUEST) || !sandbox_is_paused(sandbox))
		x->route->fn(x);
	else if (sandbox_wakes(sandbox) && !(flags & ROUTE_PASSIVE))
		sandbox_wake(x, on_woken);
	else
		refuse_paused(x);
}

void
route_find_subject(struct exchange *x)
{
	struct buf args = { 0 };

	if (!(x->route->flags & (ROUTE_SANDBOX | ROUTE_GUEST)))
		x->route->fn(x);
	else if (!text_is_name(x->subject))
		route_not_found(x, NULL);
	else {
		attr_add_string(&args, A_SANDBOX, x->subject);
		engine_ask(x, CTL_SHOW, &args, on_shown);
	}
}

void
route_look_again(struct exchange *x, const char *trouble)
{
	relay_end(x);
	json_decref(x->sandbox);
	x->sandbox = NULL;
	x->trouble = xstrdup(trouble);
	route_find_subject(x);
}

/* Returns -1 with the exchange failed. */
static int
parse_request(struct exchange *x, size_t skip, size_t len, const char *list)
{
	size_t values = len == 0 ? 0 :
				   form_count_values(x->body.data + skip, len);
	json_error_t error;

	if (share_take(x, len + values * JSON_VALUE_SIZE) == -1)
		return (-1);
	json_decref(x->request);
	x->request = len == 0 ? json_object() :
				json_loadb((char *)x->body.data + skip, len,
				    JSON_REJECT_DUPLICATES, &error);
	buf_drop(&x->body, skip + len);
	if (json_is_object(x->request))
		return (route_check(x, x->request, list));
	exchange_fail(x, 400, "the body is not a JSON object%s%s",
	    x->request == NULL ? ": " : "",
	    x->request == NULL ? error.text : "");
	return (-1);
}

int
route_next_frame(struct exchange *x, const char *list)
{
	ssize_t size = dialect_next_frame(&x->body, ROUTE_INPUT_MAX);

	if (size > 0)
		return (parse_request(
			    x, FRAME_HEADER, size - FRAME_HEADER, list) == -1 ?
			-1 :
			1);
	if (size == 0 &&
	    (!x->body_ended || (x->body.len == 0 && x->request != NULL)))
		return (0);
	exchange_fail(x, 400, "a frame is cut short, compressed or over %d MiB",
	    ROUTE_INPUT_MAX >> 20);
	return (-1);
}

static void
on_frames(struct exchange *x)
{
	if (x->request != NULL)
		relay_feed(x);
	else if (route_next_frame(x, x->route->fields) == 1)
		route_find_subject(x);
}

static void
on_body(struct exchange *x)
{
	if (x->dialect == DIALECT_STREAM)
		on_frames(x);
	else if (parse_request(x, 0, x->body.len, x->route->fields) == 0)
		route_find_subject(x);
}

/* Sets the subject and the detail if the path is of that pattern. */
static int
match(struct exchange *x, const char *pattern)
{
	const char *path = x->path, *starts[2];
	char **words[] = { &x->subject, &x->detail };
	size_t n = 0;

	for (; *pattern != '\0'; pattern++)
		if (*pattern == '*' && n < nitems(words) && *path != '/' &&
		    *path != '\0')
			path += strcspn(starts[n++] = path, "/");
		else if (*pattern != *path++)
			return (0);
	if (*path != '\0')
		return (0);
	while (n-- > 0)
		*words[n] = xasprintf(
		    "%.*s", (int)strcspn(starts[n], "/"), starts[n]);
	return (1);
}

static const struct route *
find_in(struct exchange *x, const struct route *const *tables)
{
	for (; *tables != NULL; tables++)
		for (const struct route *r = *tables; r->fn != NULL; r++)
			if (strcmp(r->method, x->method) == 0 &&
			    match(x, r->path))
				return (r);
	return (NULL);
}

/* A session has none of the routes that give out tokens for longer than it. */
static const struct route *
find_route(struct exchange *x)
{
	static const struct route *const for_all[] = { process_routes,
		log_routes, file_routes, approval_routes, history_routes,
		native_routes, session_routes, NULL };
	static const struct route *const for_keys[] = { build_routes,
		template_routes, usage_routes, volume_routes, sandbox_routes,
		snapshot_routes, group_routes, metrics_routes, NULL };
	const struct route *r;

	if ((r = find_in(x, for_all)) != NULL)
		return (r);
	if ((r = find_in(x, for_keys)) != NULL && x->session == NULL)
		return (r);
	if (r != NULL)
		route_deny(x, "that route takes an API key, and no session");
	else
		exchange_fail(x, 501, "%s %.200s is not supported by spaced",
		    x->method, x->path);
	return (NULL);
}

static const struct client *
check_signature(struct exchange *x, const char *signature)
{
	const char *expiry = route_text(x->params, "signature_expiration");
	const char *path = route_text(x->params, "path");
	const char *user = route_text(x->params, "username");
	const struct client *client;
	const char *sandbox;
	char *before, *after;

	if (expiry != NULL && strlen(expiry) > 20)
		return (NULL);
	before = xasprintf("%s:%s:%s:", path != NULL ? path : "",
	    strcmp(x->method, "GET") == 0 ? "read" : "write",
	    user != NULL ? user : "");
	after = xasprintf("%s%s", expiry ? ":" : "", expiry ? expiry : "");
	if ((client = keys_check_signature(
		 signature, before, after, &sandbox)) != NULL)
		x->subject = xstrdup(sandbox);
	free(before);
	free(after);
	return (client);
}

static int
has_expired(const struct exchange *x)
{
	const char *expiry = route_text(x->params, "signature_expiration");
	uint64_t until;

	return (expiry != NULL &&
	    units_parse_number(expiry, wall_ms() / 1000, INT64_MAX, &until) ==
		-1);
}

static const struct client *
check_token(struct exchange *x)
{
	const char *token = exchange_field(x, "X-Access-Token"), *sandbox;
	const struct client *client;
	char id[NAME_SIZE];

	if (token == NULL)
		token = exchange_field(x, "E2B-Traffic-Access-Token");
	if (token == NULL)
		return (NULL);
	if ((x->route->flags & ROUTE_CONTEXTS) &&
	    (client = keys_check_port_token(token, id)) != NULL)
		sandbox = id;
	else if ((client = keys_check_token(token, &sandbox)) == NULL)
		return (NULL);
	free(x->subject);
	x->subject = xstrdup(sandbox);
	return (client);
}

static const char *
find_key(const struct exchange *x)
{
	const char *field = exchange_field(x, "Authorization");

	if ((x->route->flags & (ROUTE_BEARER | ROUTE_VOLUME)) &&
	    field != NULL && strncasecmp(field, BEARER, strlen(BEARER)) == 0)
		return (field + strlen(BEARER));
	return (exchange_field(x, "X-API-Key"));
}

/* Returns -1 with the exchange failed. */
static int
authenticate(struct exchange *x)
{
	const char *signature = route_text(x->params, "signature");
	const char *key = find_key(x), *why;
	const struct client *client;

	if ((x->route->flags & ROUTE_SIGNED) && signature != NULL) {
		client = check_signature(x, signature);
		why = "the URL's signature is wrong";
		if (client != NULL && has_expired(x)) {
			client = NULL;
			why = "signature is already expired"; /* E2B's words */
		}
	} else if (x->route->flags & ROUTE_VOLUME) {
		client = key != NULL ?
		    keys_check_volume_token(key, x->subject) :
		    NULL;
		why = "the volume's token is missing or wrong";
	} else if (x->route->flags & ROUTE_GUEST) {
		client = check_token(x);
		why = "the access token is missing or wrong";
	} else {
		client = key != NULL ? keys_check_key(key) : NULL;
		why = "the API key is missing or wrong; it is the content of a "
		      "client's api_key_file";
	}
	if (client == NULL) {
		route_deny(x, why);
		return (-1);
	}
	strlcpy(x->client, client->name, sizeof(x->client));
	return (0);
}

/* Returns -1 with the exchange failed. */
static int
check_encoding(struct exchange *x)
{
	const char *type = exchange_field(x, "Content-Type");

	if (x->dialect == DIALECT_UNARY || x->dialect == DIALECT_STREAM) {
		if (!form_is_type(
			type, dialect_content_type(x->dialect, 200))) {
			x->dialect = DIALECT_UNARY;
			exchange_fail(
			    x, 415, "only Connect's JSON is supported");
			return (-1);
		}
	}
	if (route_encoding(x) != NULL && !(x->route->flags & ROUTE_SIGNED)) {
		exchange_fail(x, 415, "only a file may be sent compressed");
		return (-1);
	}
	return (0);
}

static void
read_request(struct exchange *x)
{
	const struct route *r = x->route;

	if (share_take(x, 0) == -1 || check_encoding(x) == -1 ||
	    route_check(x, x->params, r->params) == -1)
		return;
	if (r->flags & ROUTE_RAW) {
		exchange_read_pieces(x, JOB_QUEUE_HIGH, relay_feed);
		route_find_subject(x);
	} else if (r->flags & ROUTE_FRAMES)
		exchange_read_pieces(
		    x, FRAME_HEADER + ROUTE_INPUT_MAX, on_frames);
	else
		exchange_read_whole(x,
		    r->flags & ROUTE_LARGE ? ROUTE_INPUT_MAX : ROUTE_JSON_MAX,
		    on_body);
}

void
route_dispatch(struct exchange *x)
{
	if (ports_dispatch(x) || console_dispatch(x))
		return;
	x->session = exchange_field(x, SESSION_FIELD);
	if ((x->route = find_route(x)) == NULL)
		return;
	x->dialect = x->route->dialect;
	if ((x->params = form_parse_query(x->query ? x->query : "")) == NULL ||
	    (x->subject != NULL && form_unescape(x->subject) == -1))
		exchange_fail(x, 400, "the URL is malformed, or is not UTF-8");
	else if (x->session != NULL)
		sessions_authenticate(x, read_request);
	else if (authenticate(x) == 0)
		read_request(x);
}
