/* Relaying streams.  A guest writes these bytes, so they go unread. */

#include <sys/socket.h>

#include <errno.h>
#include <stdlib.h>

#include "base/util.h"
#include "dial.h"
#include "splice.h"

struct splice {
	LIST_ENTRY(splice) entry;
	const struct node *source; /* unless it is served from here */
	struct wire *far, *near;
	void (*delivered)(void *);
	void *arg;
};

static LIST_HEAD(, splice) splices;

static void
note_delivered(struct splice *s)
{
	if (s->delivered != NULL)
		s->delivered(s->arg);
	s->delivered = NULL;
}

static void
splice_free(struct splice *s)
{
	LIST_REMOVE(s, entry);
	wire_free(s->far);
	wire_free(s->near);
	note_delivered(s);
	free(s);
}

/* Returns whether that direction is over. */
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
	struct splice *s = arg;
	int inward = pump(s->far, s->near), outward = pump(s->near, s->far);

	if (inward)
		note_delivered(s);
	if (inward && (outward || s->far->error != 0))
		splice_free(s);
}

static struct splice *
splice_new(struct wire *far, int sock)
{
	struct splice *s = xcalloc(1, sizeof(*s));

	LIST_INSERT_HEAD(&splices, s, entry);
	fd_nonblock(sock);
	s->near = wire_new(sock, 0, run, s);
	s->far = far;
	far->run = run;
	far->arg = s;
	wire_kick(far);
	return (s);
}

int
splice_fetch(const struct node *node, uint64_t ticket)
{
	struct wire *far;
	int pair[2];

	if ((far = dial(node, ticket, run, NULL)) == NULL)
		return (-1);
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == -1) {
		wire_free(far);
		return (-1);
	}
	splice_new(far, pair[0])->source = node;
	return (pair[1]);
}

void
splices_cut(const struct node *node)
{
	struct splice *s, *next;

	LIST_FOREACH_SAFE(s, &splices, entry, next)
		if (s->source == node)
			splice_free(s);
}

void
splice_serve(struct wire *far, int sock, void (*delivered)(void *), void *arg)
{
	struct splice *s = splice_new(far, sock);

	s->delivered = delivered;
	s->arg = arg;
}
