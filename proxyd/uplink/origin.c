/* Connections to servers, and the flows on them.  Nothing here is judged. */

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "grant.h"
#include "origin.h"
#include "record.h"
#include "trust.h"
#include "uplink.h"

#define SPARE_MAX   128
#define SPARE_MS    (30 * 1000)
#define TICK_MS	    5000
#define SHARERS_MAX 100 /* streams, until the server has named its limit */

/* In requests.  Each takes one of the host's ports for a minute past its end.
 */
#define DIAL_COST 10

static LIST_HEAD(, origin) origins;
static size_t nspare; /* origins with no flow */

void
origin_authority(
    char dst[HOST_SIZE + 8], const struct host *host, uint16_t port)
{
	int v6 = host->is_address && !address_is_v4(&host->address);
	char *end;

	end = stpcpy(
	    stpcpy(stpcpy(dst, v6 ? "[" : ""), host->name), v6 ? "]" : "");
	if (port != 0)
		snprintf(end, sizeof(":65535"), ":%u", port);
}

static int
http_version(const struct flow *f)
{
	if (f->kind != FLOW_HTTP)
		return (0);
	return (f->request.head.flags & HEAD_HTTP2 ? 2 : 1);
}

/* Proxies commonly refuse CONNECT to port 80. */
int
origin_is_forwarded(const struct flow *f)
{
	return (http_version(f) == 1 && !f->place.tls &&
	    !(f->request.head.flags & HEAD_WEBSOCKET) &&
	    policy_proxy(grant->policy, &f->host) != NULL);
}

static const struct credential *
identity_of(const struct flow *f)
{
	const struct credential *c = f->verdict.credential;

	return (c != NULL && c->kind == CREDENTIAL_CLIENT_CERT ? c : NULL);
}

static void
origin_free(struct origin *o)
{
	LIST_REMOVE(o, entry);
	nspare--;
	origin_set_carrier(o, NULL);
	if (o->spoiled || o->dial != NULL)
		wire_free(o->wire);
	else
		wire_close(o->wire);
	dial_free(o);
	loop_free(&o->timer);
	free(o);
}

static void
free_if_useless(struct origin *o)
{
	if (o->nflows == 0 && !o->running &&
	    (o->retired || o->spoiled || o->dial != NULL || nspare > SPARE_MAX))
		origin_free(o);
}

void
origins_retire(void)
{
	struct origin *o, *next;

	LIST_FOREACH_SAFE(o, &origins, entry, next) {
		o->retired = 1;
		free_if_useless(o);
	}
}

static int
has_room(const struct origin *o, const struct flow *f)
{
	if (o->retired || o->spoiled)
		return (0);
	if (o->dial != NULL)
		return (o->http == 2 && !f->unshared);
	return (o->carrier->has_room != NULL && o->carrier->has_room(o));
}

struct origin *
origin_find(const struct flow *f)
{
	int http = http_version(f);
	struct origin *o;

	LIST_FOREACH(o, &origins, entry)
		if (http != 0 && o->http == http && o->port == f->place.port &&
		    has_room(o, f) && o->tls == (f->place.tls != 0) &&
		    strcmp(o->host.name, f->host.name) == 0 &&
		    o->identity == identity_of(f) &&
		    o->forwarded == origin_is_forwarded(f) &&
		    flow_may_reach(f, &o->addresses))
			break;
	return (o);
}

void
origin_wake(struct origin *o)
{
	if (o->dial == NULL)
		wire_kick(o->wire);
}

static void
start_flow(struct origin *o, struct flow *f)
{
	f->started = 1;
	f->addresses = o->addresses;
	/* Its line was written before the dial, and names the first choice. */
	if (o->addresses.n > 0 && !address_equal(&f->logged, o->addresses.v))
		flow_record(f, "it went to another of the host's addresses");
	o->uses++;
	if (o->carrier->add != NULL)
		o->carrier->add(o, f);
	if (f->kind == FLOW_HTTP)
		reply_expect(f);
	wire_kick(o->wire);
}

void
origin_join(struct origin *o, struct flow *f)
{
	f->origin = o;
	LIST_INSERT_HEAD(&o->flows, f, on_origin);
	if (o->nflows++ == 0)
		nspare--;
	o->quiet_ms = 0;
	if (o->dial == NULL)
		start_flow(o, f);
}

void
origin_leave(struct flow *f)
{
	struct origin *o = f->origin;

	if (o == NULL)
		return;
	if (f->started &&
	    (o->carrier->remove == NULL || o->carrier->remove(o, f) == -1))
		o->spoiled = 1;
	f->origin = NULL;
	LIST_REMOVE(f, on_origin);
	if (--o->nflows == 0) {
		nspare++;
		LIST_REMOVE(o, entry);
		LIST_INSERT_HEAD(&origins, o, entry);
	}
	free_if_useless(o);
}

void
origin_fail(struct origin *o, struct failure failure)
{
	o->spoiled = 1;
	o->running++;
	while (!LIST_EMPTY(&o->flows))
		flow_fail(LIST_FIRST(&o->flows), failure);
	o->running--;
	free_if_useless(o);
}

struct failure
origin_failure(const struct origin *o)
{
	const struct wire *w = o->wire;

	if (w->ssl != NULL && (w->handshaking || w->error == EPROTO))
		return ((struct failure){ 502,
		    SSL_get_verify_result(w->ssl) != X509_V_OK ?
			"tls_certificate_error" :
			"tls_protocol_error",
		    trust_failure(w) });
	return ((struct failure){ 502, "connection_terminated",
	    "the server closed the connection without an answer" });
}

void
origin_set_carrier(struct origin *o, const struct carrier *carrier)
{
	if (o->carrier != NULL && o->carrier->close != NULL)
		o->carrier->close(o);
	o->state = NULL;
	o->carrier = carrier;
	if (carrier != NULL && carrier->open != NULL)
		carrier->open(o);
}

static const struct carrier *
choose_carrier(const struct origin *o)
{
	if (o->http == 0)
		return (LIST_FIRST(&o->flows)->kind == FLOW_POSTGRES ?
			&carrier_login :
			&carrier_tunnel);
	if (o->http == 2 && (!o->tls || wire_chose_h2(o->wire)))
		return (&carrier_http2);
	return (&carrier_http1);
}

static int64_t
tick_ms(void)
{
	uint64_t quarter = grant->egress->upstream.idle_timeout / 4 + 1;

	return (quarter < TICK_MS ? quarter : TICK_MS);
}

/* Flows that hoped to share HTTP/2 may have to find their own ways. */
static void
come_up(struct origin *o)
{
	struct flow *f, *next;

	dial_free(o);
	loop_add(o->timer, tick_ms());
	origin_set_carrier(o, choose_carrier(o));
	LIST_FOREACH_SAFE(f, &o->flows, on_origin, next) {
		if (o->uses == 0 ||
		    (o->carrier == &carrier_http2 && o->uses < SHARERS_MAX)) {
			start_flow(o, f);
			continue;
		}
		origin_leave(f);
		f->unshared |= o->carrier != &carrier_http2;
		flow_route(f);
	}
}

void
origins_resume(void)
{
	struct origin *o;

	LIST_FOREACH(o, &origins, entry)
		if (o->wire != NULL)
			wire_kick(o->wire);
}

void
origin_run(void *arg)
{
	struct origin *o = arg;

	/* All that a server is sent is written from here, and so after its
	 * line. */
	if (record_flush() == -1)
		return;
	o->running++;
	if (o->dial == NULL)
		o->carrier->run(o);
	else if (dial_run(o))
		come_up(o);
	o->running--;
	free_if_useless(o);
}

/* Silence is measured at the socket, before any filter holds a byte back. */
static void
on_timer(int fd UNUSED, short what UNUSED, void *arg)
{
	struct origin *o = arg;

	if (o->dial != NULL) {
		dial_expire(o);
		return;
	}
	o->quiet_ms = o->traffic == o->wire->traffic ? o->quiet_ms + tick_ms() :
						       0;
	o->traffic = o->wire->traffic;
	if (o->nflows == 0 && o->quiet_ms >= SPARE_MS)
		origin_free(o);
	else if (o->quiet_ms >= grant->egress->upstream.idle_timeout)
		origin_fail(o,
		    (struct failure){ 504, "connection_read_timeout",
			"the server was silent for upstream.idle_timeout" });
	else
		loop_add(o->timer, tick_ms());
}

void
origin_dial(struct flow *f)
{
	struct origin *o = xcalloc(1, sizeof(*o));

	o->host = f->host;
	o->port = f->place.port;
	o->http = http_version(f);
	o->tls = o->http != 0 && f->place.tls;
	o->forwarded = origin_is_forwarded(f);
	o->identity = identity_of(f);
	o->addresses = f->addresses;
	o->timer = loop_timer(on_timer, o);
	LIST_INSERT_HEAD(&origins, o, entry);
	nspare++;
	uplink_charge(DIAL_COST);
	dial_start(o, f);
}
