/*
 * One whole connection of a guest's: DNS, a ClientHello, HTTP/1.1 or HTTP/2.
 * The input is a byte of flags, the size of a piece, and what the guest sends.
 * uplink can read each request, and the connection is gone once the guest is.
 */

#include <sys/eventfd.h>
#include <sys/param.h>

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "../../proxyd/edge/guest.h"
#include "channel.h"

#define VERDICT	      0x03 /* on the connection */
#define TO_DNS	      0x04
#define ANSWERS_EARLY 0x08
#define CLOSES	      0x10

static int flags, is_tunnel, listener = -1, pending = -1, guest;
static struct buf replies;

int __wrap_accept4(int, struct sockaddr *, socklen_t *, int);
int __wrap_getsockname(int, struct sockaddr *, socklen_t *);

int
__wrap_accept4(
    int sock, struct sockaddr *sa UNUSED, socklen_t *len UNUSED, int how UNUSED)
{
	eventfd_t count;

	return (eventfd_read(sock, &count) == -1 ? -1 : pending);
}

int
__wrap_getsockname(int fd UNUSED, struct sockaddr *sa, socklen_t *len UNUSED)
{
	struct sockaddr_in sin = { AF_INET, htons(flags & TO_DNS ? 53 : 80) };

	memcpy(sa, &sin, sizeof(sin));
	return (0);
}

static void
reply(uint32_t type, uint32_t id, const void *data, size_t len)
{
	struct msg_header header = { len, type, 0, id };

	buf_add(&replies, &header, sizeof(header));
	buf_add(&replies, data, len);
}

static void
answer(uint32_t id, enum link_verdict verdict)
{
	is_tunnel = verdict == LINK_TUNNEL || verdict == LINK_POSTGRES;
	reply(LINK_ANSWER, id, &(struct link_answer){ verdict },
	    sizeof(struct link_answer));
}

static void
respond(uint32_t id, unsigned int status)
{
	struct head head = { .status = status,
		.reason = "",
		.length = -1,
		.flags = flags & CLOSES ? HEAD_CLOSE : 0 };

	link_send_response(&(struct link_stream){ .id = id }, &head);
	if (status >= 200) {
		reply(LINK_DATA, id, "body", 4);
		reply(LINK_END, id, "a\0b", 4);
	}
}

static void
hear_request(const struct msg *msg)
{
	struct link_request r;

	if (link_parse_request(msg, &r) == -1)
		abort();
	if (r.head.flags & HEAD_CONTINUE)
		respond(msg->id, 100);
	if ((is_tunnel = (r.head.flags & HEAD_WEBSOCKET) != 0))
		respond(msg->id, 101);
	else if ((r.head.flags & HEAD_END) || (flags & ANSWERS_EARLY))
		respond(msg->id, 200);
}

/* As uplink, with a server that echoes. */
static void
heard(const struct peer *peer UNUSED, const struct msg *msg)
{
	static const enum link_verdict verdicts[] = { LINK_ALLOW, LINK_TUNNEL,
		LINK_POSTGRES, LINK_DENY };
	uint32_t len = msg->len;

	if (msg->type == LINK_CONNECT)
		answer(msg->id, verdicts[flags & VERDICT]);
	else if (msg->type == LINK_RESOLVE || msg->type == LINK_HELLO)
		answer(msg->id, LINK_ALLOW);
	else if (msg->type == LINK_CERTIFY)
		reply(LINK_ANSWER, msg->id, &(struct link_answer){ LINK_DENY },
		    sizeof(struct link_answer));
	else if (msg->type == LINK_REQUEST)
		hear_request(msg);
	else if (msg->type == LINK_RESPONSE ||
	    (is_tunnel && (msg->type == LINK_DATA || msg->type == LINK_END)))
		reply(msg->type, msg->id, msg->data, len);
	else if (msg->type == LINK_END)
		respond(msg->id, 200);
	if (msg->type == LINK_DATA)
		reply(LINK_CREDIT, msg->id, &len, sizeof(len));
}

static void
settle(void)
{
	struct msg_header h;
	struct buf due;
	char sink[4096];

	for (turn(); read(guest, sink, sizeof(sink)) > 0 || replies.len > 0;
	     turn()) {
		due = replies;
		replies = (struct buf){ 0 };
		for (; due.len > 0; buf_drop(&due, sizeof(h) + h.len)) {
			memcpy(&h, due.data, sizeof(h));
			if (tell(link_peer,
				(struct msg){ h.type, h.id,
				    due.data + sizeof(h), h.len, -1 }) == -1)
				abort();
		}
		buf_free(&due);
	}
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	size_t piece;
	int pair[2];

	if (len < 2 || len > INPUT_MAX)
		return (0);
	if (listener == -1) {
		wire_init();
		stream_init(-1);
		guest_listen(listener = eventfd(0, 0));
	}
	flags = data[0];
	piece = data[1] != 0 ? data[1] : len;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) == -1)
		abort();
	guest = pair[0];
	pending = pair[1];
	eventfd_write(listener, 1);
	for (size_t at = 2; at < len; at += piece) {
		send(guest, data + at, MIN(piece, len - at), MSG_NOSIGNAL);
		settle();
	}
	shutdown(guest, SHUT_WR);
	settle();
	fd_close(&guest);
	settle();
	if (fcntl(pending, F_GETFD) != -1)
		abort();
	return (0);
}
