/* The guest's connections: accepting them, their phases and their ends. */

#include <sys/ioctl.h>
#include <sys/socket.h>

#include <linux/sockios.h>
#include <netinet/tcp.h>

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "ipc/listener.h"
#include "dns.h"
#include "guest.h"

#define GUESTS_MAX	 1024
#define ACCEPTS_PER_TURN 16
#define IDLE_MS		 (10 * 60 * 1000)
#define LINGER_MS	 (30 * 1000)
#define PROBE_MS	 (30 * 1000)
#define DELIVERY_POLL_MS 20

static size_t nguests;

void
guest_timeout(struct guest *g, int64_t ms, void (*expire)(struct guest *))
{
	g->expire = expire;
	if (expire != NULL)
		loop_add(g->timer, ms);
	else
		event_del(g->timer);
}

void
guest_idle(struct guest *g, int idle)
{
	guest_timeout(g, IDLE_MS, idle ? guest_finish : NULL);
}

void
guest_enter(struct guest *g, void (*run)(struct guest *), void *state,
    void (*free_state)(void *))
{
	if (g->free_state != NULL)
		g->free_state(g->state);
	g->run = run;
	g->state = state;
	g->free_state = free_state;
	guest_timeout(g, 0, NULL);
	wire_kick(g->wire);
}

static void
guest_end(struct guest *g, void (*run)(struct guest *))
{
	stream_cancel(&g->stream);
	stream_cancel(&g->leaf_stream);
	guest_enter(g, run, NULL, NULL);
}

void
guest_abort(struct guest *g)
{
	guest_end(g, NULL);
	loop_free(&g->timer);
	wire_free(g->wire);
	free(g);
	nguests--;
}

/* Closing with bytes unread would reset what the guest has yet to receive. */
static void
run_finishing(struct guest *g)
{
	buf_drop(&g->wire->in, g->wire->in.len);
	if (g->wire->shut && g->wire->eof)
		guest_abort(g);
	else if (g->wire->shut && g->expire == NULL)
		guest_timeout(g, LINGER_MS, guest_abort);
}

void
guest_finish(struct guest *g)
{
	guest_end(g, run_finishing);
	wire_shutdown(g->wire);
}

static int
socket_failed(int fd)
{
	socklen_t len = sizeof(struct tcp_info);
	struct tcp_info info;

	return (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &len) == -1 ||
	    info.tcpi_state == TCP_CLOSE);
}

static void
run_breaking(struct guest *g)
{
	int unacked;

	buf_drop(&g->wire->in, g->wire->in.len);
	if (wire_pending(g->wire) > 0)
		return;
	if (ioctl(g->wire->fd, SIOCOUTQ, &unacked) == -1 || unacked == 0 ||
	    socket_failed(g->wire->fd))
		guest_abort(g);
	else
		guest_timeout(g, DELIVERY_POLL_MS, run_breaking);
}

void
guest_break(struct guest *g)
{
	guest_end(g, run_breaking);
}

/* A FIN may be a half-close or a close; only a probe can tell. */
static void
probe(struct guest *g)
{
	if (socket_failed(g->wire->fd)) {
		guest_abort(g);
		return;
	}
	setsockopt(
	    g->wire->fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int));
	guest_timeout(g, PROBE_MS, probe);
}

void
guest_tend(struct guest *g)
{
	if (g->held > 0 && wire_pending(g->wire) < WIRE_OUT_MAX) {
		link_consumed(&g->stream.link, g->held);
		g->held = 0;
	}
	if (g->wire->eof && g->expire == NULL)
		guest_timeout(g, PROBE_MS, probe);
}

static void
on_timer(int fd UNUSED, short what UNUSED, void *arg)
{
	struct guest *g = arg;
	void (*expire)(struct guest *) = g->expire;

	g->expire = NULL;
	expire(g);
}

static void
on_wire(void *arg)
{
	struct guest *g = arg;

	if (g->wire->deaf || (g->wire->error != 0 && g->wire->error != EPROTO))
		guest_abort(g);
	else if (g->wire->error != 0 && g->run != run_breaking) {
		if (g->wire->handshaking)
			stream_report(&g->place, IPPROTO_TCP,
			    "the TLS handshake failed: "
			    "the client may not trust the gateway's CA");
		guest_break(g); /* there may be an alert to send */
	} else
		g->run(g);
}

static void
on_accepted(
    int fd, const struct sockaddr *from UNUSED, socklen_t from_len UNUSED)
{
	struct link_place place = { 0 };
	struct sockaddr_in sin = { 0 };
	socklen_t len = sizeof(sin);
	struct guest *g;

	if (getsockname(fd, (struct sockaddr *)&sin, &len) == -1) {
		close(fd);
		return;
	}
	place.addr = sin.sin_addr;
	place.port = ntohs(sin.sin_port);
	if (nguests == GUESTS_MAX) {
		stream_report(&place, IPPROTO_TCP, "too many connections");
		close(fd);
		return;
	}
	nguests++;
	g = xcalloc(1, sizeof(*g));
	g->place = place;
	g->wire = wire_new(fd, 0, on_wire, g);
	g->timer = loop_timer(on_timer, g);
	if (place.port == GATEWAY_DNS_PORT)
		dns_serve(g);
	else
		greet_start(g);
}

void
guest_listen(int sock)
{
	if (fd_nonblock(sock) == -1 || wire_prepare(sock) == -1)
		fatal("the TCP listener");
	/* The host's default may be BBR, whose pacing only slows a tap. */
	setsockopt(sock, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));
	listener_start(sock, ACCEPTS_PER_TURN, on_accepted);
}
