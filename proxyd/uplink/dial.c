/*
 * Bringing an origin up: TCP to an address that has been judged, or to the
 * parent proxy and through it; then TLS.  A new grant abandons all of this, so
 * the config is the same from start to end.
 */

#include <sys/socket.h>

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "http/http1.h"
#include "http/write1.h"
#include "grant.h"
#include "origin.h"
#include "trust.h"

#define NEXT_ADDRESS_MS 3000
#define DIAL_MS		30000

enum step { DIAL_TCP, DIAL_PROXY_TLS, DIAL_PROXY_ANSWER, DIAL_TLS, DIAL_UP };

struct dial {
	enum step step;
	const struct parent_proxy *proxy;
	struct resolve_wait wait;
	struct addresses targets;
	size_t tried;
	struct http1 answer;
};

static void
fail_to_connect(struct origin *o, int error)
{
	struct failure failure = { 502, "destination_unavailable" };
	char why[128];

	snprintf(why, sizeof(why), "cannot connect to the %s: %s",
	    o->dial->proxy != NULL ? "parent proxy" : "server",
	    strerror(error));
	failure.why = why;
	if (error == ETIMEDOUT)
		failure = (struct failure){ 504, "connection_timeout", why };
	else if (error == ECONNREFUSED)
		failure.error = "connection_refused";
	origin_fail(o, failure);
}

static int
start_connecting(const struct address *address, uint16_t port)
{
	struct sockaddr_storage ss;
	socklen_t len = address_to_sockaddr(&ss, address, port);
	int fd;

	if ((fd = socket(ss.ss_family,
		 SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)) == -1)
		return (-1);
	/* A silent stream must outlive the memory of firewalls on its way. */
	if (wire_prepare(fd) == -1 ||
	    setsockopt(
		fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int)) == -1 ||
	    (connect(fd, (struct sockaddr *)&ss, len) == -1 &&
		errno != EINPROGRESS))
		fd_close(&fd);
	return (fd);
}

/* error is that of the address before.  Having no route says less than it. */
static void
try_next(struct origin *o, int error)
{
	struct dial *d = o->dial;
	int fd = -1;

	wire_free(o->wire);
	o->wire = NULL;
	while (fd == -1 && d->tried < d->targets.n) {
		fd = start_connecting(&d->targets.v[d->tried++],
		    d->proxy != NULL ? d->proxy->port : o->port);
		if (fd == -1 && error == 0)
			error = errno;
	}
	if (fd == -1) {
		fail_to_connect(o, error);
		return;
	}
	o->wire = wire_new(fd, 1, origin_run, o);
	loop_add(o->timer, d->tried < d->targets.n ? NEXT_ADDRESS_MS : DIAL_MS);
}

static void
on_proxy_resolved(
    void *arg, const struct addresses *found, const char *error UNUSED)
{
	struct origin *o = arg;

	o->dial->targets = *found;
	if (found->n > 0)
		try_next(o, 0);
	else
		origin_fail(o,
		    (struct failure){ 502, "dns_error",
			"the parent proxy's name has no address" });
}

void
dial_start(struct origin *o, struct flow *first)
{
	struct dial *d = xcalloc(1, sizeof(*d));

	o->dial = d;
	origin_join(o, first);
	d->targets = o->addresses;
	d->wait = (struct resolve_wait){ on_proxy_resolved, o };
	if ((d->proxy = policy_proxy(grant->policy, &o->host)) != NULL)
		resolve(&d->proxy->host, &d->wait);
	else
		try_next(o, 0);
}

void
dial_expire(struct origin *o)
{
	if (o->dial->step == DIAL_TCP)
		try_next(o, ETIMEDOUT);
	else
		fail_to_connect(o, ETIMEDOUT);
}

void
dial_free(struct origin *o)
{
	if (o->dial != NULL)
		resolve_cancel(&o->dial->wait);
	free(o->dial);
	o->dial = NULL;
}

static void
start_tls(struct origin *o, const struct host *host, int http,
    const struct credential *identity)
{
	SSL *ssl = trust_client(
	    host, http, identity != NULL ? grant_secret(identity) : NULL);

	if (ssl != NULL)
		wire_start_tls(o->wire, ssl);
	else
		origin_fail(o,
		    (struct failure){ 502, "proxy_configuration_error",
			"the client certificate cannot be used" });
}

static void
reach_server(struct origin *o)
{
	/* Whatever follows is the server's, in a layer of its own. */
	if (o->wire->ssl != NULL)
		o->wire = wire_stack(o->wire);
	o->dial->step = o->tls ? DIAL_TLS : DIAL_UP;
	if (o->tls)
		start_tls(o, &o->host, o->http, o->identity);
}

static void
ask_proxy(struct origin *o)
{
	struct buf *out = &o->wire->out, login = { 0 };
	char authority[HOST_SIZE + 8];

	if (o->forwarded) {
		o->dial->step = DIAL_UP;
		return;
	}
	o->dial->step = DIAL_PROXY_ANSWER;
	origin_authority(authority, &o->host, o->port);
	buf_add_text(out, "CONNECT ");
	buf_add_text(out, authority);
	buf_add_text(out, " HTTP/1.1\r\nHost: ");
	buf_add_text(out, authority);
	if (request_proxy_login(o->dial->proxy->credential, &login) == 0) {
		buf_add_text(out, "\r\nProxy-Authorization: ");
		buf_add(out, login.data, login.len);
		explicit_bzero(login.data, login.len);
	}
	buf_add_text(out, "\r\n\r\n");
	buf_free(&login);
}

static void
hear_proxy(struct origin *o)
{
	char why[64] = "the parent proxy gave no proper answer";
	struct head head = { 0 };
	ssize_t used;

	/* As to a HEAD, no body follows. */
	while ((used = http1_parse_response(
		    &o->dial->answer, &o->wire->in, "HEAD", &head)) > 0) {
		buf_drop(&o->wire->in, used);
		if (head.status >= 200)
			break;
	}
	if (used == 0 && !o->wire->eof)
		return;
	if (used > 0 && head.status < 300) {
		reach_server(o);
		return;
	}
	if (used > 0)
		snprintf(why, sizeof(why), "the parent proxy answered %u%s",
		    head.status,
		    head.status == 407 ? ": it wants a login" : "");
	origin_fail(o, (struct failure){ 502, "destination_unavailable", why });
}

static void
connected(struct origin *o)
{
	struct dial *d = o->dial;

	loop_add(o->timer, DIAL_MS);
	if (d->proxy == NULL) {
		o->addresses =
		    (struct addresses){ { d->targets.v[d->tried - 1] }, 1 };
		reach_server(o);
	} else if (d->proxy->tls) {
		d->step = DIAL_PROXY_TLS;
		start_tls(o, &d->proxy->host, 1, NULL);
	} else
		ask_proxy(o);
}

int
dial_run(struct origin *o)
{
	struct dial *d = o->dial;
	struct wire *w = o->wire;

	if (w->connecting)
		return (0);
	if (d->step == DIAL_TCP && w->error != 0)
		try_next(o, w->error);
	else if (d->step == DIAL_TCP)
		connected(o);
	else if (w->handshaking && w->eof)
		origin_fail(o, origin_failure(o));
	else if (w->handshaking)
		return (0);
	else if (d->step == DIAL_PROXY_TLS)
		ask_proxy(o);
	else if (d->step == DIAL_PROXY_ANSWER)
		hear_proxy(o);
	else
		d->step = DIAL_UP;
	return (d->step == DIAL_UP && !o->spoiled);
}
