/*
 * The start of a guest's connection: asking uplink how to carry it, telling TLS
 * from HTTP, and shaking hands.  Nothing here decides what is allowed.
 */

#include <arpa/inet.h>

#include <string.h>

#include "base/util.h"
#include "guest.h"
#include "leaf.h"

#define GREETING_MS (60 * 1000)

#define ALERT_ACCESS_DENIED  49
#define ALERT_DECODE_ERROR   50
#define ALERT_INTERNAL_ERROR 80

static void
run_waiting(struct guest *g UNUSED)
{
}

static void
on_silence(struct guest *g)
{
	stream_report(&g->place, IPPROTO_TCP, "no request came in time");
	guest_abort(g);
}

static void
enter(struct guest *g, void (*run)(struct guest *))
{
	guest_enter(g, run, NULL, NULL);
	guest_timeout(g, GREETING_MS, on_silence);
}

static void
send_alert(struct guest *g, unsigned char description)
{
	const unsigned char alert[] = { 21, 3, 3, 0, 2, 2, description };

	buf_add(&g->wire->out, alert, sizeof(alert));
	guest_finish(g);
}

static void
run_handshake(struct guest *g)
{
	if (g->wire->handshaking) {
		/* The guest left while its hello was being judged. */
		if (g->wire->eof)
			guest_finish(g);
		return;
	}
	g->place.tls = 1;
	if (g->postgres)
		tunnel_start(g);
	else if (wire_chose_h2(g->wire))
		serve2_start(g);
	else
		serve1_start(g);
}

/* With no SNI, the guest can only have meant the address. */
static const char *
server_name(const struct guest *g)
{
	return (
	    g->hello.name_len > 0 ? g->hello.name : inet_ntoa(g->place.addr));
}

static int
try_handshake(struct guest *g)
{
	SSL *ssl;

	if ((ssl = leaf_server(server_name(g), g->postgres)) == NULL)
		return (-1);
	wire_start_tls(g->wire, ssl);
	enter(g, run_handshake);
	return (0);
}

static void
on_leaf(
    void *arg, const struct link_answer *answer, const void *der, size_t len)
{
	struct guest *g = arg;

	if (answer->verdict != LINK_ALLOW ||
	    leaf_add(server_name(g), der, len) == -1 || try_handshake(g) == -1)
		send_alert(g, ALERT_INTERNAL_ERROR);
}

static void
start_tls(struct guest *g)
{
	static const struct stream_ops ops = { on_leaf };
	const char *name = server_name(g);

	if (try_handshake(g) == 0)
		return;
	if (stream_open(&g->leaf_stream, &ops, g, g->wire) == -1) {
		stream_report(&g->place, IPPROTO_TCP, "too many streams");
		send_alert(g, ALERT_INTERNAL_ERROR);
		return;
	}
	stream_ask(&g->leaf_stream, LINK_CERTIFY, leaf_public_key(),
	    LINK_KEY_SIZE, name, strlen(name));
	enter(g, run_waiting);
}

static void
ask(struct guest *g, uint32_t type, const struct stream_ops *ops)
{
	enter(g, run_waiting);
	if (stream_open(&g->stream, ops, g, g->wire) == -1) {
		stream_report(&g->place, IPPROTO_TCP, "too many streams");
		guest_abort(g);
		return;
	}
	stream_ask(&g->stream, type, &g->place, sizeof(g->place), g->hello.name,
	    g->hello.name_len);
}

static void
on_hello_verdict(void *arg, const struct link_answer *answer,
    const void *extra UNUSED, size_t len UNUSED)
{
	if (answer->verdict == LINK_TUNNEL)
		tunnel_start(arg);
	else if (answer->verdict == LINK_ALLOW)
		start_tls(arg);
	else
		send_alert(arg, ALERT_ACCESS_DENIED);
}

static void
read_hello(struct guest *g)
{
	static const struct stream_ops ops = { on_hello_verdict };
	int rv = hello_parse(&g->hello, g->wire->in.data, g->wire->in.len);

	if (rv == 1)
		ask(g, LINK_HELLO, &ops);
	else if (rv == -1 || g->wire->eof) {
		stream_report(
		    &g->place, IPPROTO_TCP, "the ClientHello is malformed");
		send_alert(g, ALERT_DECODE_ERROR);
	}
}

static void
run_first_bytes(struct guest *g)
{
	static const char http2[4] = "PRI ";
	struct buf *in = &g->wire->in;

	if (in->len > 0 && in->data[0] == TLS_HANDSHAKE)
		read_hello(g);
	else if (in->len >= sizeof(http2) &&
	    memcmp(in->data, http2, sizeof(http2)) == 0)
		serve2_start(g);
	else if (in->len > 0 &&
	    (in->len >= sizeof(http2) || memcmp(in->data, http2, in->len) != 0))
		serve1_start(g);
	else if (g->wire->eof)
		guest_finish(g);
}

/* uplink logs in, and must read the guest's side in the clear to do so. */
static void
run_postgres(struct guest *g)
{
	static const unsigned char ssl[] = { 0, 0, 0, 8, 4, 0xd2, 0x16, 0x2f };
	static const unsigned char gss[] = { 0, 0, 0, 8, 4, 0xd2, 0x16, 0x30 };
	struct buf *in = &g->wire->in;

	if (in->len < sizeof(ssl)) {
		if (g->wire->eof)
			guest_finish(g);
	} else if (in->data[0] == TLS_HANDSHAKE)
		start_tls(g);
	else if (memcmp(in->data, ssl, sizeof(ssl)) == 0) {
		buf_drop(in, sizeof(ssl));
		buf_add(&g->wire->out, "S", 1);
		start_tls(g);
	} else if (memcmp(in->data, gss, sizeof(gss)) == 0) {
		buf_drop(in, sizeof(gss));
		buf_add(&g->wire->out, "N", 1);
	} else
		tunnel_start(g);
}

static void
on_connect_verdict(
    void *arg, const struct link_answer *answer, const void *name, size_t len)
{
	struct guest *g = arg;

	if (answer->verdict == LINK_TUNNEL)
		tunnel_start(g);
	else if (answer->verdict == LINK_ALLOW)
		enter(g, run_first_bytes);
	else if (answer->verdict == LINK_POSTGRES && len <= LINK_NAME_MAX) {
		g->postgres = 1;
		memcpy(g->hello.name, name, len);
		g->hello.name_len = len;
		enter(g, run_postgres);
	} else
		guest_abort(g);
}

/* Some servers speak first, so the address and port alone must be judged. */
void
greet_start(struct guest *g)
{
	static const struct stream_ops ops = { .answer = on_connect_verdict,
		.data = tunnel_data,
		.end = tunnel_end,
		.cut = tunnel_cut };

	ask(g, LINK_CONNECT, &ops);
}
