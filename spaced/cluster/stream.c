/* Relaying streams between nodes.  Guests write them, so they go unread. */

#include <sys/socket.h>

#include <errno.h>
#include <stdlib.h>

#include "base/util.h"
#include "dial.h"
#include "stream.h"

struct stream {
	LIST_ENTRY(stream) entry;
	const struct node *source; /* NULL if this node serves it */
	struct wire *remote, *local;
	void (*delivered)(void *);
	void *arg;
};

static LIST_HEAD(, stream) streams;

static void
note_delivered(struct stream *s)
{
	if (s->delivered != NULL)
		s->delivered(s->arg);
	s->delivered = NULL;
}

static void
stream_free(struct stream *s)
{
	LIST_REMOVE(s, entry);
	wire_free(s->remote);
	wire_free(s->local);
	note_delivered(s);
	free(s);
}

/* Copies bytes in one direction, and returns whether that direction is over. */
static int
pump(struct wire *from, struct wire *to)
{
	if (from->in.len > 0 && (to->deaf || wire_pending(to) < WIRE_OUT_MAX)) {
		if (!to->deaf)
			buf_add(&to->out, from->in.data, from->in.len);
		buf_drop(&from->in, from->in.len);
		wire_kick(to);
		if (!from->reading)
			wire_kick(from);
	}
	if (from->eof && from->in.len == 0)
		wire_shutdown(to);
	return (to->shut || to->deaf);
}

static void
run(void *arg)
{
	struct stream *s = arg;
	int inward = pump(s->remote, s->local),
	    outward = pump(s->local, s->remote);

	if (inward)
		note_delivered(s);
	if (inward && (outward || s->remote->error != 0))
		stream_free(s);
}

static struct stream *
stream_new(struct wire *remote, int sock)
{
	struct stream *s = xcalloc(1, sizeof(*s));

	LIST_INSERT_HEAD(&streams, s, entry);
	fd_nonblock(sock);
	s->local = wire_new(sock, 0, run, s);
	s->remote = remote;
	remote->run = run;
	remote->arg = s;
	wire_kick(remote);
	return (s);
}

int
stream_fetch(const struct node *node, uint64_t ticket)
{
	struct wire *remote;
	int pair[2];

	if ((remote = dial(node, ticket, run, NULL)) == NULL)
		return (-1);
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == -1) {
		wire_free(remote);
		return (-1);
	}
	stream_new(remote, pair[0])->source = node;
	return (pair[1]);
}

void
streams_cut(const struct node *node)
{
	struct stream *s, *next;

	LIST_FOREACH_SAFE(s, &streams, entry, next)
		if (s->source == node)
			stream_free(s);
}

void
stream_serve(
    struct wire *remote, int sock, void (*delivered)(void *), void *arg)
{
	struct stream *s = stream_new(remote, sock);

	s->delivered = delivered;
	s->arg = arg;
}
