/*
 * Requests under an AWS credential.  The guest's signature gives way to one
 * with the real key, and an error waits until it is known not to quote that.
 */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "http/sigv4.h"
#include "policy/policy_path.h"
#include "../filter/aws.h"
#include "grant.h"
#include "inspect.h"

#define HASHED_MAX (32 * MIB)

#define ECHOED                                                                \
	"the server's error may quote the signature, and is withheld; if it " \
	"refused that, check the credential's key and the host's clock"

struct signing {
	struct aws_request request;
	struct buf target;
	char signature[SIGV4_HEX_SIZE];

	/* The head of an error, while its body arrives. */
	enum { ERROR_NONE, ERROR_HELD, ERROR_PASSED } state;
	struct head error;
	struct buf error_text;
};

void
signing_free(struct flow *f)
{
	if (f->signing == NULL)
		return;
	buf_free(&f->signing->target);
	buf_free(&f->signing->error_text);
	free(f->signing);
	f->signing = NULL;
}

/* In AWS's own form, since its clients show no other body. */
static void
refuse(struct flow *f, const struct aws_request *r, unsigned int status,
    const char *code, const char *why)
{
	struct buf body = { 0 }, fields = { 0 };
	char *masked = xstrdup(why);
	struct head head;

	filter_text(f->filter, masked, strlen(masked));
	verdict_deny(&f->verdict, masked);
	flow_record(f, NULL);
	http_refusal(&head, status, "http_request_denied", masked);
	fields_add_text(&fields, "Content-Type",
	    aws_error(r, &f->request.head, code, masked, &body));
	FIELDS_FOREACH(field, &head.fields)
		if (field.kind != FIELD_CONTENT_TYPE)
			fields_add_field(&fields, &field);
	head.fields = fields_of(&fields);
	head.length = body.len;
	reply_with(f, &head, body.data);
	buf_free(&fields);
	buf_free(&body);
	free(masked);
}

static int
is_listed(const struct strings *patterns, const char *name)
{
	for (size_t i = 0; i < patterns->n; i++)
		if (pattern_matches(patterns->v[i], name))
			return (1);
	return (0);
}

static const char *
check_scope(const struct credential *c, const struct aws_request *r)
{
	static char why[256];
	int has_service = is_listed(&c->aws.services, r->service);

	if (has_service && is_listed(&c->aws.regions, r->region))
		return (NULL);
	snprintf(why, sizeof(why), "credential %s does not list %s in aws.%s",
	    c->name, has_service ? r->region : r->service,
	    has_service ? "regions" : "services");
	return (why);
}

/* Only S3 takes a body that is not hashed, unless the guest says otherwise. */
static int
needs_body(const struct flow *f, const struct aws_request *r)
{
	return (aws_names_call_in_body(r, &f->head) ||
	    (r->payload == NULL && !sigv4_is_s3(r->service)));
}

static void
sign(struct flow *f, const struct aws_request *r)
{
	const struct secret *secret = grant_secret(f->verdict.credential);
	struct signing *s = xcalloc(1, sizeof(*s));
	const char *payload = r->payload;
	char hash[SIGV4_HEX_SIZE];
	struct buf fields = { 0 };

	if (needs_body(f, r) || (payload == NULL && f->head.flags & HEAD_END)) {
		sigv4_hash(hash, f->body.data, f->body.len);
		payload = hash;
	} else if (payload == NULL)
		payload = "UNSIGNED-PAYLOAD";
	aws_strip(&f->head, &fields, &s->target);
	if (r->payload != NULL || sigv4_is_s3(r->service))
		fields_add_text(&fields, AWS_PAYLOAD, payload);
	f->head.target = (const char *)s->target.data;
	sigv4_sign(&(struct sigv4_key){ secret->key_id, secret->value,
		       secret->session_token },
	    &(struct sigv4_request){ f->head.method, f->authority,
		f->head.target, r->region, r->service, payload,
		wall_ms() / 1000 },
	    &fields, s->signature);

	buf_wipe(&f->fields);
	f->fields = fields;
	f->head.fields = fields_of(&f->fields);
	s->request = *r;
	s->request.payload = NULL;
	f->signing = s;
}

enum inspection
signing_inspect(struct flow *f)
{
	const struct credential *c = f->verdict.credential;
	struct aws_request r;
	const char *why;

	signing_free(f);
	if (c == NULL || c->kind != CREDENTIAL_AWS)
		return (INSPECT_PASS);
	if ((why = aws_read(&r, &f->head)) == NULL && !r.is_signed)
		return (INSPECT_PASS);
	if (why == NULL && (why = check_scope(c, &r)) == NULL &&
	    (why = copies_check(f)) != NULL)
		copies_record(f);
	if (why == NULL && needs_body(f, &r)) {
		if (f->head.length > (int64_t)HASHED_MAX ||
		    f->body.len > HASHED_MAX) {
			refuse(f, &r, 413, "EntityTooLarge",
			    "the gateway hashes bodies of up to 32 MiB; for a "
			    "larger one, send " AWS_PAYLOAD);
			return (INSPECT_REFUSED);
		}
		if (!inspect_has_room(f, f->body.len)) {
			refuse(f, &r, 503, "SlowDown", INSPECT_NO_ROOM);
			return (INSPECT_REFUSED);
		}
		if (!f->body_ended)
			return (INSPECT_WAIT);
	}
	if (why != NULL ||
	    (why = aws_mints(&c->aws, &r, &f->head, &f->body)) != NULL) {
		refuse(f, &r, 403, "AccessDenied", why);
		return (INSPECT_REFUSED);
	}
	sign(f, &r);
	return (INSPECT_PASS);
}

int
signing_may_go_on(struct flow *f)
{
	const char *why;

	if (f->signing == NULL)
		return (1);
	if ((why = check_scope(f->verdict.credential, &f->signing->request)) ==
	    NULL)
		why = copies_check(f);
	return (why == NULL || verdict_deny(&f->verdict, why));
}

int
signing_holds_reply(struct flow *f, const struct head *head)
{
	struct signing *s = f->signing;

	if (s->state != ERROR_NONE || head->status < 400)
		return (0);
	s->state = ERROR_HELD;
	buf_add(&s->error_text, head->fields.data, head->fields.len);
	buf_add(&s->error_text, head->reason, strlen(head->reason) + 1);
	s->error = *head;
	s->error.fields.data = (const char *)s->error_text.data;
	s->error.reason = s->error.fields.data + head->fields.len;
	f->responding = 1;
	return (1);
}

static int
may_echo(const struct flow *f, const struct signing *s)
{
	FIELDS_FOREACH(field, &s->error.fields)
		if (field.kind == FIELD_CONTENT_ENCODING &&
		    strcasecmp(field.value, "identity") != 0)
			return (1);
	return (f->reply_state != REPLY_WHOLE ||
	    aws_error_echoes(
		s->error_text.data, s->error_text.len, s->signature) ||
	    aws_error_echoes(f->reply.data, f->reply.len, s->signature));
}

enum inspection
signing_check_reply(struct flow *f)
{
	struct signing *s = f->signing;

	if (s->state != ERROR_HELD)
		return (INSPECT_PASS);
	if (f->reply_state == REPLY_OPEN && f->reply.len < FLOW_REPLY_MAX)
		return (INSPECT_WAIT);
	s->state = ERROR_PASSED;
	f->responding = 0;
	if (may_echo(f, s)) {
		refuse(f, &s->request, s->error.status,
		    s->error.status < 500 ? "SignatureDoesNotMatch" :
					    "InternalError",
		    ECHOED);
		return (INSPECT_REFUSED);
	}
	return (reply_head(f, &s->error) == 0 ? INSPECT_PASS : INSPECT_REFUSED);
}
