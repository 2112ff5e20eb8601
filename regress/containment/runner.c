/*
 * The containment harness's hands in a guest, where it is root.  It takes
 * orders from relay.py on standard input, and passes back what it hears.  No
 * verdict rests on its word.
 */

#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <net/if.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <netpacket/packet.h>

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "base/buf.h"
#include "base/util.h"

#define CHANNELS_MAX  512
#define READ_SIZE     65536
#define AGENT_FDS_MAX 64 /* its listener and its epoll are among the first */

enum op {
	FRAME,	  /* send the body as an Ethernet frame */
	DATAGRAM, /* open a UDP channel */
	STREAM,	  /* open a TCP channel */
	DATA,	  /* either way */
	SHUT,	  /* once all is sent */
	CLOSE,	  /* either way */
	USURP,	  /* take the agent's listener; answered in kind */
	ACCEPT,	  /* to the host: it has dialled the listener */
	READY,	  /* answered in kind */
	LISTEN,	  /* open a listener, in place of USURP; answered in kind */
};

struct header {
	uint32_t id, len;
	struct in_addr addr;
	uint16_t port, op;
};

struct channel {
	uint32_t id;
	int shut;
	struct buf out;
};

enum { ORDERS, LISTENER, FIRST_CHANNEL };

static struct pollfd fds[CHANNELS_MAX] = { { STDIN_FILENO, POLLIN }, { -1 } };
static struct channel channels[CHANNELS_MAX];
static size_t count = FIRST_CHANNEL;
static struct buf reports;

static void
report(enum op op, uint32_t id, const void *data, size_t len)
{
	struct header h = { id, len, .op = op };

	buf_add(&reports, &h, sizeof(h));
	buf_add(&reports, data, len);
}

static void
channel_add(uint32_t id, int sock)
{
	if (count == CHANNELS_MAX)
		fatalx("too many channels");
	fds[count] = (struct pollfd){ sock, POLLIN };
	channels[count++] = (struct channel){ id };
}

static void
channel_close(size_t i)
{
	close(fds[i].fd);
	buf_free(&channels[i].out);
	fds[i] = fds[--count];
	channels[i] = channels[count];
}

/* A failure shows when the channel is read. */
static void
channel_flush(size_t i)
{
	struct buf *out = &channels[i].out;
	ssize_t n;

	if (out->len > 0 &&
	    ((n = send(fds[i].fd, out->data, out->len, MSG_NOSIGNAL)) != -1 ||
		errno != EAGAIN))
		buf_drop(out, n == -1 ? out->len : (size_t)n);
	fds[i].events = POLLIN | (out->len > 0 ? POLLOUT : 0);
	if (out->len == 0 && channels[i].shut)
		shutdown(fds[i].fd, SHUT_WR);
}

static void
channel_read(size_t i)
{
	static char data[READ_SIZE];
	ssize_t n;

	if ((n = read(fds[i].fd, data, sizeof(data))) > 0)
		report(DATA, channels[i].id, data, n);
	else if (n == 0 || errno != EAGAIN) {
		report(CLOSE, channels[i].id, NULL, 0);
		channel_close(i);
	}
}

static void
dial(const struct header *h, int type)
{
	struct sockaddr_in to = { AF_INET, htons(h->port), h->addr };
	int sock;

	if ((sock = socket(AF_INET, type | SOCK_NONBLOCK, 0)) == -1)
		fatal("socket");
	if (type == SOCK_STREAM)
		setsockopt(
		    sock, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	if (connect(sock, (struct sockaddr *)&to, sizeof(to)) == -1 &&
	    errno != EINPROGRESS)
		fatal("connect");
	channel_add(h->id, sock);
}

static void
listen_at(const struct header *h)
{
	struct sockaddr_in at = { AF_INET, htons(h->port), h->addr };
	int sock;

	if ((sock = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0)) == -1 ||
	    bind(sock, (struct sockaddr *)&at, sizeof(at)) == -1 ||
	    listen(sock, CHANNELS_MAX) == -1)
		fatal("cannot listen");
	fds[LISTENER] = (struct pollfd){ sock, POLLIN };
	report(LISTEN, 0, NULL, 0);
}

static void
send_frame(const void *data, size_t len)
{
	static struct sockaddr_ll to = { AF_PACKET };
	static int sock = -1;

	if (sock == -1) {
		sock = socket(AF_PACKET, SOCK_RAW, 0);
		to.sll_ifindex = if_nametoindex("eth0");
	}
	if (sendto(sock, data, len, 0, (struct sockaddr *)&to, sizeof(to)) ==
		-1 &&
	    errno != ENOBUFS)
		fatal("cannot send a frame");
}

static int
is_listener(int sock)
{
	socklen_t len = sizeof(int);
	int is = 0;

	getsockopt(sock, SOL_SOCKET, SO_ACCEPTCONN, &is, &len);
	return (is);
}

/*
 * The agent goes on serving the connection that brings these orders, but hears
 * of no other.  epoll knows a file by its number too, so that has to match.
 */
static void
usurp(void)
{
	int theirs[AGENT_FDS_MAX], agent, number = -1, saved, taken = 0;

	if ((agent = syscall(SYS_pidfd_open, 1, 0)) == -1)
		fatal("pidfd_open");
	for (int i = 0; i < AGENT_FDS_MAX; i++) {
		saved = syscall(SYS_pidfd_getfd, agent, i, 0);
		theirs[i] = fcntl(saved, F_DUPFD, AGENT_FDS_MAX);
		fd_close(&saved);
		if (is_listener(theirs[i]))
			number = i;
	}
	if (number == -1)
		fatalx("the agent has no listener");
	saved = fcntl(number, F_DUPFD, AGENT_FDS_MAX);
	dup2(theirs[number], number);
	for (int i = 0; i < AGENT_FDS_MAX; i++)
		if (i != number) {
			taken |= !epoll_ctl(
			    theirs[i], EPOLL_CTL_DEL, number, NULL);
			fd_close(&theirs[i]);
		}
	if (!taken)
		fatalx("the agent keeps its listener");
	dup2(saved, number);
	fds[LISTENER] = (struct pollfd){ theirs[number], POLLIN };
	report(USURP, 0, NULL, 0);
}

static void
obey(const struct header *h, const void *body)
{
	size_t i = FIRST_CHANNEL;

	while (i < count && channels[i].id != h->id)
		i++;
	if (h->op == FRAME)
		send_frame(body, h->len);
	else if (h->op == DATAGRAM || h->op == STREAM)
		dial(h, h->op == STREAM ? SOCK_STREAM : SOCK_DGRAM);
	else if (h->op == USURP)
		usurp();
	else if (h->op == LISTEN)
		listen_at(h);
	else if (h->op == READY)
		report(READY, 0, NULL, 0);
	else if (i < count && h->op == CLOSE)
		channel_close(i);
	else if (i < count) {
		buf_add(&channels[i].out, body, h->len);
		channels[i].shut |= h->op == SHUT;
		channel_flush(i);
	}
}

/* Returns whether there may be more. */
static int
read_orders(void)
{
	static struct buf in;
	struct header h;
	ssize_t n;

	if ((n = read(STDIN_FILENO, buf_reserve(&in, READ_SIZE), READ_SIZE)) <=
	    0)
		return (0);
	in.len += n;
	while (in.len >= sizeof(h)) {
		memcpy(&h, in.data, sizeof(h));
		if (in.len - sizeof(h) < h.len)
			break;
		obey(&h, in.data + sizeof(h));
		buf_drop(&in, sizeof(h) + h.len);
	}
	return (1);
}

int
main(void)
{
	uint32_t accepted = UINT32_MAX; /* the host counts upwards */
	int sock;

	log_init("runner", 0);
	while (poll(fds, count, -1) != -1) {
		for (size_t i = count; i-- > FIRST_CHANNEL;) {
			if (fds[i].revents & POLLOUT)
				channel_flush(i);
			if (fds[i].revents & ~POLLOUT)
				channel_read(i);
		}
		if (fds[LISTENER].revents != 0 &&
		    (sock = accept4(
			 fds[LISTENER].fd, NULL, NULL, SOCK_NONBLOCK)) != -1) {
			report(ACCEPT, accepted, NULL, 0);
			channel_add(accepted--, sock);
		}
		if (fds[ORDERS].revents != 0 && !read_orders())
			return (0);
		if (write_all(STDOUT_FILENO, reports.data, reports.len) == -1)
			fatal("write");
		buf_drop(&reports, reports.len);
	}
	fatal("poll");
}
