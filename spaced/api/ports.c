/*
 * Requests for sandboxes' ports.  Each is judged by itself: here if it has the
 * SDKs' token for ports, and otherwise by the engine, as a visitor's.  The
 * guest gets a request that is written anew, without any token.
 */

#include <bsd/string.h>
#include <stdlib.h>

#include "base/record.h"
#include "base/units.h"
#include "base/util.h"
#include "http/write1.h"
#include "proto/api.h"
#include "proto/ctl.h"
#include "engine.h"
#include "keys.h"
#include "ports.h"
#include "relay.h"
#include "route.h"
#include "share.h"
#include "visit.h"

#define NO_DOMAIN   "sandbox.invalid"
#define TOKEN_FIELD "E2B-Traffic-Access-Token"
#define REFUSAL \
	"the port's token is missing or wrong, or there is no such sandbox"

static char *domain;

void
ports_use_domain(const char *text, size_t len)
{
	free(domain);
	domain = len > 0 ? xasprintf("%.*s", (int)len, text) : NULL;
}

const char *
ports_domain(void)
{
	return (domain != NULL ? domain : NO_DOMAIN);
}

/* Browsers let no other host set a cookie with the prefix, but it needs TLS. */
static const char *
cookie_name(void)
{
	return (exchange_has_tls() ? "__Host-" URL_TOKEN_NAME : URL_TOKEN_NAME);
}

static int
field_is(const struct exchange *x, const char *name, const char *value)
{
	const char *found = exchange_field(x, name);

	return (found != NULL && strcmp(found, value) == 0);
}

/*
 * A browser adds the cookie to requests that other sandboxes' pages make too.
 * So it counts only for the port's own pages, and for following a link.  Nor
 * does it fetch a service worker, which would see the token in later URLs.
 */
static int
cookie_counts(const struct exchange *x)
{
	const char *origin = exchange_field(x, "Origin"), *host;

	if (exchange_field(x, "Service-Worker") != NULL)
		return (0);
	if (exchange_field(x, "Sec-Fetch-Site") != NULL)
		return (field_is(x, "Sec-Fetch-Site", "same-origin") ||
		    field_is(x, "Sec-Fetch-Site", "none") ||
		    (field_is(x, "Sec-Fetch-Dest", "document") &&
			strcmp(x->method, "GET") == 0));
	return (origin == NULL ||
	    ((host = strstr(origin, "://")) != NULL &&
		strcasecmp(host + 3, x->authority) == 0));
}

static int
wants_page(const struct exchange *x)
{
	const char *accept = exchange_field(x, "Accept");

	return (strcmp(x->method, "GET") == 0 && !(x->flags & HEAD_WEBSOCKET) &&
	    accept != NULL && strstr(accept, "text/html") != NULL);
}

/* Guests' own servers use some of these names, so the value decides. */
static int
is_ours(const struct field *f)
{
	const char *sandbox;

	return (strcasecmp(f->name, TOKEN_FIELD) == 0 ||
	    (strcasecmp(f->name, "Referer") == 0 &&
		strstr(f->value, URL_TOKEN_NAME "=") != NULL) ||
	    (strcasecmp(f->name, "X-API-Key") == 0 &&
		keys_check_key(f->value) != NULL) ||
	    (strcasecmp(f->name, "X-Access-Token") == 0 &&
		keys_check_token(f->value, &sandbox) != NULL));
}

/* Leave only the fields that the guest may see.  Returns our cookie, or NULL.
 */
static char *
strip_fields(struct exchange *x)
{
	struct fields fields = fields_of(&x->fields);
	char *cookie = NULL, *others, *found;
	struct buf kept = { 0 };

	FIELDS_FOREACH(f, &fields) {
		if (f.kind != FIELD_COOKIE) {
			if (!is_ours(&f))
				fields_add_field(&kept, &f);
			continue;
		}
		others = xstrdup(f.value);
		if ((found = visit_take_pair(others, ';', cookie_name())) !=
		    NULL) {
			free(cookie);
			cookie = found;
		}
		if (*others != '\0')
			fields_add_text(&kept, f.name, others);
		free(others);
	}
	buf_free(&x->fields);
	x->fields = kept;
	return (cookie);
}

/* Move the token from wherever the request has it to x->token. */
static void
take_token(struct exchange *x, int has_own_origin)
{
	const char *field = exchange_field(x, TOKEN_FIELD);
	char *cookie;

	if (x->query != NULL &&
	    (x->token = visit_take_pair(x->query, '&', URL_TOKEN_NAME)) !=
		NULL) {
		x->needs_cookie = has_own_origin && wants_page(x);
		if (*x->query == '\0')
			x->query = NULL;
	} else if (field != NULL)
		x->token = xstrdup(field);
	cookie = strip_fields(x);
	x->by_cookie = cookie != NULL && x->token == NULL && has_own_origin &&
	    cookie_counts(x);
	if (x->by_cookie)
		x->token = cookie;
	else
		free(cookie);
}

static void
identify(struct exchange *x)
{
	const struct client *client;
	char id[NAME_SIZE];

	if (x->token != NULL &&
	    (client = keys_check_port_token(x->token, id)) != NULL &&
	    strcmp(id, x->subject) == 0) {
		strlcpy(x->client, client->name, sizeof(x->client));
		return;
	}
	x->is_visitor = 1;
	strlcpy(x->client, VISITOR_CLIENT, sizeof(x->client));
	if (x->token != NULL &&
	    (strlen(x->token) != URL_TOKEN_LEN ||
		strspn(x->token, "0123456789abcdef") != URL_TOKEN_LEN)) {
		free(x->token);
		x->token = NULL;
	}
}

int
ports_is_stranger(const struct exchange *x)
{
	return (strcmp(x->client, VISITOR_CLIENT) == 0);
}

/* From here on the request counts against the sandbox's owner. */
int
ports_admit(struct exchange *x)
{
	share_return(x);
	record_copy(x->client, sizeof(x->client), x->sandbox, "client");
	return (share_take(x, 0));
}

/* The engine's own words would tell a stranger about the cluster. */
void
ports_refuse(struct exchange *x, enum error_code code)
{
	x->client[0] = '\0';
	if (code != ERROR_NO_SANDBOX) {
		exchange_fail(x, 503,
		    "spaced cannot look for the sandbox just now; try again");
		return;
	}
	engine_report(x, REFUSAL);
	exchange_fail(x, 403,
	    REFUSAL "; open the address that spacectl url prints, or "
		    "send " TOKEN_FIELD);
}

/* The page is loaded from a URL without the token, where it cannot read that.
 */
static void
give_cookie(struct exchange *x)
{
	char *place = xasprintf("//%s%s%s%s", x->authority, x->path,
	    x->query != NULL ? "?" : "", x->query != NULL ? x->query : "");
	char *cookie = xasprintf("%s=%s; Path=/; HttpOnly; SameSite=Lax%s",
	    cookie_name(), x->token, exchange_has_tls() ? "; Secure" : "");
	struct buf fields = { 0 };

	fields_add_text(&fields, "Location", place);
	fields_add_text(&fields, "Set-Cookie", cookie);
	fields_add_text(&fields, "Cache-Control", "no-store");
	exchange_begin(x, 303, 0, fields_of(&fields));
	exchange_end(x);
	buf_free(&fields);
	free(place);
	free(cookie);
}

/*
 * With these, a browser would report a later URL to the guest, token and all;
 * or forget the cookies of all sandboxes.
 */
static int
is_withheld(const struct field *f)
{
	return (strcasecmp(f->name, "NEL") == 0 ||
	    strcasecmp(f->name, "Report-To") == 0 ||
	    strcasecmp(f->name, "Clear-Site-Data") == 0);
}

/*
 * Sandboxes beneath one domain share a browser's cache, which must not answer a
 * request that cookie_counts() would refuse.
 */
void
ports_begin_answer(struct exchange *x, unsigned int status, int64_t length,
    struct fields fields)
{
	struct buf all = { 0 };

	FIELDS_FOREACH(f, &fields)
		if (!is_withheld(&f))
			fields_add_field(&all, &f);
	if (x->by_cookie)
		fields_add_text(&all, "Vary", "Sec-Fetch-Site, Sec-Fetch-Dest");
	exchange_begin(x, status, length, fields_of(&all));
	buf_free(&all);
}

static int
is_chunked(const struct exchange *x)
{
	return (x->length == -1 && !(x->flags & HEAD_END));
}

static void
write_request_head(const struct exchange *x, struct buf *out)
{
	struct head head = { .length = x->length,
		.fields = fields_of(&x->fields) };

	head.flags = relay_may_share(x) ?
	    0 :
	    HEAD_CLOSE | (x->flags & HEAD_WEBSOCKET);
	buf_add_text(out, x->method);
	buf_add_text(out, " ");
	buf_add_text(out, x->path);
	if (x->query != NULL) {
		buf_add_text(out, "?");
		buf_add_text(out, x->query);
	}
	buf_add_text(out, " HTTP/1.1\r\nHost: ");
	buf_add_text(out, x->authority);
	buf_add_text(out, "\r\n");
	if (exchange_has_tls() &&
	    exchange_field(x, "X-Forwarded-Proto") == NULL)
		buf_add_text(out, "X-Forwarded-Proto: https\r\n");
	write1_fields(out, &head, is_chunked(x));
}

/* An input_fn.  A WebSocket's frames follow its head, and have no end. */
static int
write_request(struct exchange *x, struct buf *out)
{
	if (!x->is_head_passed)
		write_request_head(x, out);
	x->is_head_passed = 1;
	write1_data(out, is_chunked(x), x->body.data, x->body.len);
	buf_drop(&x->body, x->body.len);
	if ((x->flags & HEAD_WEBSOCKET) ||
	    !(x->body_ended || (x->flags & HEAD_END)))
		return (0);
	if (is_chunked(x))
		write1_last_chunk(out, &(struct fields){ 0 });
	return (1);
}

static void
serve(struct exchange *x)
{
	const struct job_start job = { JOB_PORT,
		.is_head = strcmp(x->method, "HEAD") == 0 };

	if (x->needs_cookie && x->token != NULL) {
		give_cookie(x);
		return;
	}
	x->is_head_passed = 0;
	exchange_read_pieces(x, JOB_QUEUE_HIGH, relay_feed);
	exchange_wake(x);
	relay_open(x, CTL_CONNECT, &(struct buf){ 0 }, &job, write_request);
}

static int
is_apis_own(uint64_t port)
{
	return (port == ENVD_PORT || port == INTERPRETER_PORT);
}

/* For callers that have no name for the port.  Returns as route_check(). */
static int
read_routing_fields(struct exchange *x, uint16_t *port, char id[NAME_SIZE])
{
	const char *text = exchange_field(x, "E2b-Sandbox-Port");
	const char *sandbox = exchange_field(x, "E2b-Sandbox-Id");
	uint64_t number = 0;

	*port = 0;
	if (text == NULL)
		return (0);
	if (units_parse_number(text, 1, UINT16_MAX, &number) == 0 &&
	    is_apis_own(number))
		return (0);
	if (number < 1 || number > UINT16_MAX || sandbox == NULL ||
	    !text_is_name(sandbox)) {
		exchange_fail(x, 400,
		    "E2b-Sandbox-Port is from 1 to 65535, and needs "
		    "E2b-Sandbox-Id");
		return (-1);
	}
	*port = number;
	strlcpy(id, sandbox, NAME_SIZE);
	return (0);
}

int
ports_dispatch(struct exchange *x)
{
	static const struct route route = { .fn = serve, .flags = ROUTE_GUEST };
	char id[NAME_SIZE];
	uint16_t port;
	int by_host = visit_parse_host(
			  x->authority, ports_domain(), &port, id) == 0;

	if (!by_host && read_routing_fields(x, &port, id) == -1)
		return (1);
	if (port == 0 || is_apis_own(port))
		return (0);
	if (x->path[0] != '/') {
		exchange_fail(
		    x, 501, "%s * is not supported on a port", x->method);
		return (1);
	}
	x->route = &route;
	x->port = port;
	x->subject = xstrdup(id);
	take_token(x, by_host);
	identify(x);
	if (share_take(x, 0) == 0)
		route_find_subject(x);
	return (1);
}
