/* Cells' bridges.  One may have fallen to its guest, so it is never heard. */

#include <sys/socket.h>

#include <stdlib.h>
#include <unistd.h>

#include "base/util.h"
#include "proto/api.h"
#include "cell/bridge.h"
#include "cell/call.h"

#define JOBS_UNTAKEN_MAX (16 * KIB) /* bytes, in its queue */

struct bridge {
	LIST_ENTRY(bridge) entry;
	uint64_t cell; /* its serial */
	struct peer *peer;
};

static LIST_HEAD(, bridge) bridges;

static void
on_closed(void *arg, const char *why UNUSED)
{
	struct bridge *b = arg;

	LIST_REMOVE(b, entry);
	peer_free(b->peer);
	free(b);
}

static struct bridge *
bridge_of(struct cell *cell)
{
	static const struct peer_handler none[] = { { 0 } };
	static const struct peer_ops ops = { "bridge", none, on_closed };
	struct bridge *b;
	int pair[2];

	LIST_FOREACH(b, &bridges, entry)
		if (b->cell == cell->serial)
			return (b);
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == -1)
		return (NULL);
	call_start_bridge(cell, pair[1]);
	b = xcalloc(1, sizeof(*b));
	b->cell = cell->serial;
	b->peer = peer_new(pair[0], &ops, b);
	LIST_INSERT_HEAD(&bridges, b, entry);
	return (b);
}

int
bridge_job(struct cell *cell, int sock)
{
	const struct bridge *b = bridge_of(cell);
	int pair[2];

	if (b == NULL || peer_queued(b->peer) > JOBS_UNTAKEN_MAX ||
	    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == -1)
		return (-1);
	peer_send(b->peer, BRIDGE_JOB, 0, pair[1], NULL, 0);

	/* The channel is new, so this does not wait. */
	if (msg_write(pair[0], BRIDGE_STREAM, 0, sock, NULL, 0) == -1)
		fd_close(&pair[0]);
	return (pair[0]);
}
