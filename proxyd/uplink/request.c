/*
 * An HTTP request, from edge's word for it to what the server is sent.  All of
 * it is checked again here, and only what was checked goes on.
 */

#include <string.h>

#include "policy/policy_path.h"
#include "../filter/inject.h"
#include "flow.h"
#include "grant.h"
#include "headers.h"
#include "inspect.h"
#include "origin.h"

void
request_keep(
    struct flow *f, const struct msg *msg, const struct link_request *request)
{
	const struct head *head = &request->head;
	struct msg copy = *msg;

	/* The body may come while the request waits, before it is prepared. */
	f->head.length = head->length;
	f->body_ended = (head->flags & HEAD_END) != 0;
	buf_add(&f->kept, msg->data, msg->len);
	copy.data = f->kept.data;
	link_parse_request(&copy, &f->request);
}

static int
is_well_formed(const struct head *head)
{
	size_t len = strlen(head->method);

	if ((head->flags & HEAD_END) && head->length > 0)
		return (0);
	if ((head->flags & HEAD_WEBSOCKET) &&
	    (head->flags & (HEAD_END | HEAD_HTTP2)) != HEAD_END)
		return (0);
	return (len <= HTTP_METHOD_MAX && http_is_token(head->method, len) &&
	    http_is_target(head->target) && fields_are_valid(&head->fields));
}

/*
 * Set f->host and f->authority.  The connection's port is the one that counts:
 * many clients leave it out of Host.  Returns the port that the request names.
 */
static int
name_host(struct flow *f)
{
	const struct head *head = &f->request.head;
	const char *text = *head->authority != '\0' ? head->authority :
						      f->request.sni;
	uint16_t port = 0;

	host_from_address(&f->host, &f->dialled);
	if (*text != '\0' &&
	    host_parse_authority(&f->host, &port, text, strlen(text)) == -1) {
		host_from_address(&f->host, &f->dialled);
		return (-1);
	}
	origin_authority(f->authority, &f->host, port);
	if (port != 0)
		return (port);
	if (head->flags & HEAD_ABSOLUTE)
		return (head->flags & HEAD_HTTPS ? 443 : 80);
	return (f->place.port);
}

/* Under TLS with no SNI, the guest was shown a certificate for the address. */
static int
agrees_with_sni(const struct flow *f)
{
	const char *sni = f->request.sni;
	struct host host;

	if (*sni == '\0')
		return (f->host.is_address);
	return (host_parse(&host, sni, strlen(sni)) == 0 &&
	    strcmp(host.name, f->host.name) == 0);
}

static int
judge_as(const struct flow *f, const char *method, const char *target,
    struct verdict *verdict)
{
	struct policy_request request = { &f->host, f->place.port,
		f->place.tls != 0, method, strlen(method), target,
		strlen(target) };

	return (policy_request(grant->policy, &request, verdict));
}

/*
 * Whether the request would fare just the same with this method and target.  An
 * approver is shown only its own, so then they must be the same.
 */
static int
fares_alike(const struct flow *f, const char *method, const char *target)
{
	const struct head *head = &f->request.head;
	struct verdict other;

	if (strcmp(method, head->method) == 0 &&
	    strcmp(target, head->target) == 0)
		return (1);
	return (http_is_token(method, strlen(method)) &&
	    judge_as(f, method, target, &other) &&
	    verdicts_are_alike(&other, &f->verdict));
}

/* Many servers take these fields for the method or the path. */
static int
judge_overrides(struct flow *f)
{
	const struct head *head = &f->request.head;
	const char *method = head->method, *target = head->target;
	int methods = query_overrides_method(target, strlen(target));
	int targets = 0;

	FIELDS_FOREACH(field, &head->fields) {
		if (field.kind == FIELD_METHOD_OVERRIDE) {
			method = field.value;
			methods++;
		} else if (field.kind == FIELD_TARGET_OVERRIDE) {
			target = field.value;
			targets++;
		} else
			continue;
		if ((methods > 0 && targets > 0) ||
		    !fares_alike(f, method, target))
			return (verdict_deny(&f->verdict,
			    "the method or path that a header asks for "
			    "falls under other rules"));
	}
	if (methods + targets > 0 || (head->flags & HEAD_WEBSOCKET) ||
	    fetches_is_pretence(f))
		return (policy_write(grant->policy, &f->verdict));
	return (1);
}

int
request_judge(struct flow *f)
{
	const struct head *head = &f->request.head;
	struct verdict *v = &f->verdict, connection;
	int port = name_host(f);

	if (port == -1)
		return (verdict_deny(v, "the host's name is malformed"));
	if (!is_well_formed(head))
		return (verdict_deny(v, "the request is malformed"));
	if (!judge_as(f, head->method, head->target, v))
		return (0);
	if (v->protocol == PROTOCOL_POSTGRES)
		return (verdict_deny(v, "only PostgreSQL is allowed"));
	if (head->flags & HEAD_UPGRADE)
		return (verdict_deny(v,
		    "only an Upgrade to WebSocket can be inspected; leave the "
		    "header out, or give the host a tls or tcp rule"));
	if (port != f->place.port ||
	    ((head->flags & HEAD_ABSOLUTE) &&
		!(head->flags & HEAD_HTTPS) != !f->place.tls))
		return (verdict_deny(v,
		    "the request is for another port or scheme than its "
		    "connection; if a proxy is set in the sandbox, unset it"));
	if (f->place.tls && !agrees_with_sni(f))
		return (verdict_deny(v, "Host and the TLS server name differ"));
	if (!policy_connect(grant->policy, &f->host, f->place.port, &f->dialled,
		&connection)) {
		*v = connection;
		return (0);
	}
	return (judge_overrides(f));
}

static struct injection
injection_of(const struct credential *c)
{
	const struct secret *secret = grant_secret(c);

	return ((struct injection){ c, secret->value, secret->len });
}

int
request_proxy_login(const struct credential *c, struct buf *value)
{
	struct injection injection;

	if (c == NULL)
		return (-1);
	injection = injection_of(c);
	return (inject_finish(&injection, value) != NULL ? 0 : -1);
}

/* Add a field whose value holds a secret, and leave no copy of that. */
static void
add_secret_field(struct flow *f, const char *name, struct buf *value)
{
	fields_add(&f->fields, name, strlen(name), (const char *)value->data,
	    value->len);
	explicit_bzero(value->data, value->len);
	buf_drop(value, value->len);
}

/*
 * Whether the guest may have signed its Range, in a URL or with a key of its
 * own, so that the server would refuse another.
 */
static int
range_may_be_signed(const struct head *head)
{
	const char *query = strchr(head->target, '?');

	FIELDS_FOREACH(field, &head->fields)
		if (strcasecmp(field.name, "Authorization") == 0 &&
		    (strcasestr(field.value, ";range") != NULL ||
			strncasecmp(field.value, "SharedKey", 9) == 0))
			return (1);
	return (query != NULL && strcasestr(query, "range") != NULL);
}

/* Set f->range if the request has one that is to be widened. */
static void
take_range(struct flow *f)
{
	const struct head *head = &f->request.head;
	struct field range = { 0 };
	int n = 0;

	range_free(f->range);
	f->range = NULL;
	FIELDS_FOREACH(field, &head->fields)
		if (field.kind == FIELD_RANGE && n++ == 0)
			range = field;
	f->ranges_items = n == 1 && range_counts_items(range.value);
	if (n != 1 || strcmp(head->method, "GET") != 0 ||
	    filter_is_idle(f->filter))
		return;
	if (flow_is_guarded(f) ||
	    (strcasecmp(range.name, "Range") == 0 &&
		!range_may_be_signed(head)))
		f->range = range_new(range.value);
}

/*
 * Where a range cannot be widened and its reply would be refused, the whole is
 * asked for.  With other methods than these, it may say where to write.
 */
static int
drops_range(const struct flow *f)
{
	const char *method = f->request.head.method;

	return (flow_is_guarded(f) && !f->ranges_items &&
	    (strcmp(method, "GET") == 0 || strcmp(method, "POST") == 0));
}

/* Ask only for a reply that can be filtered.  Returns 1 if that was all. */
static int
limit_reply(struct flow *f, const struct field *field)
{
	char wider[RANGE_TEXT_SIZE];
	const char *value = NULL;

	if (field->kind == FIELD_WEBSOCKET_EXTENSIONS)
		return (1);
	if (filter_is_idle(f->filter))
		return (0);
	if (field->kind == FIELD_RANGE) {
		if (f->range == NULL)
			return (drops_range(f));
		range_widen(f->range, filter_margin(f->filter), wider);
		value = wider;
	} else if (field->kind == FIELD_GRPC_ACCEPT_ENCODING)
		value = "identity";
	else if (field->kind == FIELD_ACCEPT_ENCODING)
		/* A part of a compressed body would be refused. */
		value = f->range != NULL && flow_is_guarded(f) ?
		    "identity" :
		    coding_offer(field->value, field->value_len);
	if (value != NULL)
		fields_add_text(&f->fields, field->name, value);
	return (value != NULL);
}

int
request_prepare(struct flow *f)
{
	static struct buf value;
	const struct credential *c = f->verdict.credential;
	const struct head *head = &f->request.head;
	struct injection injection = { 0 };
	enum inject_action action;
	const char *name;

	if (c != NULL && c->kind != CREDENTIAL_CLIENT_CERT)
		injection = injection_of(c);
	take_range(f);
	buf_drop(&f->fields, f->fields.len);
	buf_reserve(&f->fields, head->fields.len + injection.secret_len + 128);

	FIELDS_FOREACH(field, &head->fields) {
		if (limit_reply(f, &field))
			continue;
		action = injection.credential == NULL ?
		    INJECT_KEEP :
		    inject_header(&injection, field.name, field.name_len,
			field.value, field.value_len, &value);
		if (action == INJECT_SIGNED)
			return (verdict_deny(&f->verdict,
			    "the request is signed with the placeholder, "
			    "and the gateway cannot sign it again unless the "
			    "credential has an aws"));
		if (action == INJECT_MISPLACED)
			return (verdict_deny(&f->verdict,
			    "the placeholder is in a header that is not named "
			    "as a credential's; if the server wants it there, "
			    "set the credential's header"));
		if (action == INJECT_KEEP && !headers_replace(f, field.name))
			fields_add_field(&f->fields, &field);
		else if (action == INJECT_REPLACE)
			add_secret_field(f, field.name, &value);
	}
	if (injection.credential != NULL &&
	    (name = inject_finish(&injection, &value)) != NULL)
		add_secret_field(f, name, &value);
	headers_add(f);
	if (origin_is_forwarded(f) &&
	    request_proxy_login(
		policy_proxy(grant->policy, &f->host)->credential, &value) == 0)
		add_secret_field(f, "Proxy-Authorization", &value);

	f->head = *head;
	f->head.authority = f->authority;
	f->head.fields = fields_of(&f->fields);
	f->head.flags &= HEAD_END | HEAD_WEBSOCKET | HEAD_TRAILERS;
	if (!(head->flags & HEAD_END) && head->length != 0)
		f->head.flags |= head->flags & HEAD_CONTINUE;
	return (1);
}

/* A server may merge trailers with the head, so none may say what that did. */
int
request_keep_trailers(struct flow *f, const struct fields *trailers)
{
	const struct credential *c = f->verdict.credential;

	if (!fields_are_valid(trailers))
		return (-1);
	if (c != NULL && c->kind == CREDENTIAL_AWS)
		return (0);
	FIELDS_FOREACH(field, trailers)
		if (field.kind == FIELD_OTHER &&
		    !headers_replace(f, field.name) &&
		    (c == NULL || c->header == NULL ||
			strcasecmp(field.name, c->header) != 0))
			fields_add_field(&f->body_trailers, &field);
	return (0);
}
