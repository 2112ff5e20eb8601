/* Cells' bridges.  A guest may take over its bridge, so none is listened to. */

#include <sys/socket.h>

#include <unistd.h>

#include "base/util.h"
#include "confine/uids.h"
#include "proto/api.h"
#include "cell/call.h"

#define JOBS_UNTAKEN_MAX (16 * KIB) /* bytes queued for a bridge */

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
	static const struct peer_handler none[] = { { 0 } };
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

int
bridge_job(struct cell *cell, int sock)
{
	int pair[2];

	if ((cell->bridge == NULL && start_bridge(cell) == -1) ||
	    peer_queued(cell->bridge) > JOBS_UNTAKEN_MAX ||
	    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == -1)
		return (-1);
	peer_send(cell->bridge, BRIDGE_JOB, 0, pair[1], NULL, 0);

	/* The channel is new and empty, so this write cannot block. */
	if (msg_write(pair[0], BRIDGE_STREAM, 0, sock, NULL, 0) == -1)
		fd_close(&pair[0]);
	return (pair[0]);
}
