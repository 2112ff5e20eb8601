/* The I/O of a PostgreSQL login, after which the flow is a filtered tunnel. */

#include "base/util.h"
#include "grant.h"
#include "origin.h"
#include "postgres.h"
#include "trust.h"

/* The server's errors and settings may quote the password, too. */
static void
tell_guest(struct flow *f, struct buf *text)
{
	if (text->len > 0)
		filter_text(f->filter, text->data, text->len);
	link_send_data(&f->link, text->data, text->len);
	buf_free(text);
}

static void
give_up(struct flow *f)
{
	verdict_deny(&f->verdict, postgres_error(f->login));
	flow_record(f, NULL);
	link_send(&f->link, LINK_BROKEN, NULL, 0);
	flow_free(f);
}

void
login_hear_guest(struct flow *f)
{
	const struct credential *c = f->verdict.credential;
	const struct secret *secret = grant_secret(c);
	struct buf text = { 0 };
	enum postgres_step step;
	size_t before = f->body.len;

	if (f->body.len == 0 && !f->body_ended)
		return;
	if (f->login == NULL)
		f->login = postgres_new(c->postgres_user, secret->value,
		    c->kind == CREDENTIAL_POSTGRES ? secret->len : 0);
	step = postgres_guest(f->login, &f->body, &text);
	link_consumed(&f->link, before - f->body.len);
	tell_guest(f, &text);
	if (step == POSTGRES_DIAL) {
		f->login_heard = 1;
		flow_route(f);
	} else if (step == POSTGRES_FAILED)
		give_up(f);
	else if (f->body_ended) {
		link_send(&f->link, LINK_RESET, NULL, 0);
		flow_free(f);
	}
}

static void
add_flow(struct origin *o, struct flow *f)
{
	postgres_connected(f->login, &o->wire->out);
}

/* Not with o->identity, which a new grant may have freed by now. */
static void
start_tls(struct origin *o, struct flow *f)
{
	const struct credential *c = f->verdict.credential;
	SSL *ssl = trust_client(&o->host, 0,
	    c->kind == CREDENTIAL_CLIENT_CERT ? grant_secret(c) : NULL);

	if (ssl != NULL)
		wire_start_tls(o->wire, ssl);
	else
		flow_fail(f,
		    (struct failure){ 502, "proxy_configuration_error",
			"the client certificate cannot be used" });
}

static void
run(struct origin *o)
{
	struct flow *f = LIST_FIRST(&o->flows);
	struct wire *w = o->wire;
	struct buf text = { 0 };
	enum postgres_step step = POSTGRES_WAIT;

	if (!w->handshaking) {
		if (w->ssl != NULL && !o->tls) {
			o->tls = 1;
			postgres_secured(f->login,
			    SSL_get0_peer_certificate(w->ssl), &w->out);
		}
		step = postgres_server(f->login, &w->in, &w->out, &text);
		tell_guest(f, &text);
	}
	if (step == POSTGRES_FAILED)
		give_up(f);
	else if (step == POSTGRES_READY) {
		postgres_free(f->login);
		f->login = NULL;
		filter_body(f->filter, CODING_IDENTITY, FRAMING_POSTGRES);
		origin_set_carrier(o, &carrier_tunnel);
		origin_wake(o);
	} else if (w->eof)
		flow_fail(f, origin_failure(o));
	else if (step == POSTGRES_TLS)
		start_tls(o, f);
}

const struct carrier carrier_login = { .run = run, .add = add_flow };
