/* Requests to vmmd that concern no cell. */

#include <string.h>

#include "base/util.h"
#include "proto/vmmd.h"
#include "core/node.h"
#include "core/vmmd.h"

struct sync {
	done_fn *fn;
	void *arg;
};

static struct buf syncs; /* unanswered struct syncs, oldest first */

void
vmmd_discard_layer(uint64_t layer)
{
	peer_send(peers.vmmd, VMMD_DISCARD, 0, -1, &layer, sizeof(layer));
}

void
vmmd_sync_database(done_fn *fn, void *arg)
{
	buf_add(&syncs, &(struct sync){ fn, arg }, sizeof(struct sync));
	peer_send(peers.vmmd, VMMD_SYNC, 0, -1, NULL, 0);
}

int
vmmd_sync_answered(void *arg UNUSED, struct msg *msg)
{
	const struct error *error = NULL;
	struct sync sync;

	if (syncs.len == 0)
		return (-1);
	memcpy(&sync, syncs.data, sizeof(sync));
	buf_drop(&syncs, sizeof(sync));
	if (msg->id != 0)
		error = error_new(ERROR_FAILED, "%s", strerror(msg->id));
	if (sync.fn != NULL)
		sync.fn(sync.arg, error);
	return (0);
}

void
vmmd_start_alone(uint32_t who, int channel)
{
	peer_send(peers.vmmd, VMMD_ALONE, 0, channel, &who, sizeof(who));
}
