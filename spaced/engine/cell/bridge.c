/* Bridges.  A guest may take over its bridge, so none is listened to. */

#include <sys/socket.h>

#include <bsd/string.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/util.h"
#include "confine/uids.h"
#include "proto/api.h"
#include "core/vmmd.h"
#include "cell/call.h"

#define JOBS_UNTAKEN_MAX (16 * KIB) /* bytes queued for a bridge */

/* Of the bridges that belong to no cell. */
#define LONE_PER_CLIENT 4
#define LONE_MAX	16

struct lone {
	LIST_ENTRY(lone) entry;
	struct peer *peer;
	char client[NAME_SIZE];
};

static const struct peer_handler none[] = { { 0 } };
static LIST_HEAD(, lone) lones;

static void
on_closed(void *arg, const char *why UNUSED)
{
	struct cell *cell = arg;

	peer_free(cell->bridge);
	cell->bridge = NULL;
}

/* Unlike call_start_helper(), a failure here does not end the cell. */
static int
start_bridge(struct cell *cell)
{
	static const struct peer_ops ops = { "bridge", none, on_closed };
	const uint32_t who = UID_BRIDGE;
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == -1)
		return (-1);
	if (cell->state < CELL_ENDING)
		cell_tell_vmmd(cell, VMMD_START, pair[1], &who, sizeof(who));
	else
		close(pair[1]);
	cell->bridge = peer_new(pair[0], &ops, cell);
	return (0);
}

static int
give_job(struct peer *bridge, int is_only, int sock)
{
	int pair[2];

	if (peer_queued(bridge) > JOBS_UNTAKEN_MAX ||
	    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == -1)
		return (-1);
	peer_send(bridge, BRIDGE_JOB, is_only, pair[1], NULL, 0);

	/* The channel is new and empty, so this write cannot block. */
	if (msg_write(pair[0], BRIDGE_STREAM, 0, sock, NULL, 0) == -1)
		fd_close(&pair[0]);
	return (pair[0]);
}

int
bridge_job(struct cell *cell, int sock)
{
	if (cell->bridge == NULL && start_bridge(cell) == -1)
		return (-1);
	return (give_job(cell->bridge, 0, sock));
}

static void
on_lone_closed(void *arg, const char *why UNUSED)
{
	struct lone *l = arg;

	LIST_REMOVE(l, entry);
	peer_free(l->peer);
	free(l);
}

int
bridge_lone_job(const char *client, int sock)
{
	static const struct peer_ops ops = { "bridge", none, on_lone_closed };
	size_t all = 0, same = 0;
	int pair[2], channel;
	struct lone *l;

	LIST_FOREACH(l, &lones, entry) {
		all++;
		same += strcmp(l->client, client) == 0;
	}
	if (all >= LONE_MAX || same >= LONE_PER_CLIENT ||
	    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == -1)
		return (-1);
	vmmd_start_alone(UID_BRIDGE, pair[1]);
	l = xcalloc(1, sizeof(*l));
	l->peer = peer_new(pair[0], &ops, l);
	strlcpy(l->client, client, sizeof(l->client));
	LIST_INSERT_HEAD(&lones, l, entry);
	if ((channel = give_job(l->peer, 1, sock)) == -1)
		on_lone_closed(l, NULL);
	return (channel);
}
