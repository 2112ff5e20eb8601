/*
 * The agent of an inspector.  It stays in the initramfs or has a disk as its
 * root, but it never runs a program of a disk or of an image.  The disks are
 * private copies, and may be as corrupt as their guests could make them.
 */

#include <errno.h>
#include <string.h>

#include "base/util.h"
#include "proto/agent.h"
#include "../files.h"
#include "../identity.h"
#include "../volume_files.h"
#include "../worker.h"
#include "diff.h"
#include "disks.h"
#include "inspector.h"

static enum {
	HAS_VOLUME,
	HAS_SNAPSHOT,
	HAS_PAIR,
	HAS_NOTHING
} has = HAS_NOTHING;

static void
inspect(struct conn *conn, const struct attrs *request)
{
	static const char *(*const mounts[])(const struct attrs *) = {
		disks_mount_volume,
		disks_mount_snapshot,
		disks_mount_pair,
	};
	uint64_t count = attrs_number(request, A_COUNT, HAS_NOTHING);
	const char *failed;

	identity_set_clock(request);
	if (has != HAS_NOTHING || count >= nitems(mounts))
		conn_error(conn, EINVAL, "an inspector mounts its disks once");
	else if ((failed = mounts[count](request)) != NULL)
		conn_error(conn, errno, "cannot mount %s: %s", failed,
		    errno == EINVAL || errno == EUCLEAN || errno == EBADMSG ?
			"its file system is corrupt" :
			strerror(errno));
	else {
		has = count;
		conn_ok(conn);
	}
}

/* There is no workload to freeze, and a change has been synced already. */
void
inspector_request(struct conn *conn, uint32_t type, const struct attrs *request)
{
	if (type == AGENT_THAW)
		identity_set_clock(request);
	if (type == AGENT_PING || type == AGENT_GROWS || type == AGENT_FREEZE ||
	    type == AGENT_SYNC || type == AGENT_THAW)
		conn_ok(conn);
	else if (type == AGENT_INSPECT)
		inspect(conn, request);
	else if (type == AGENT_VOLUME_FILES && has == HAS_VOLUME)
		volume_files_open(conn, request);
	else if (type == AGENT_GET && has == HAS_SNAPSHOT)
		worker_get(conn, request);
	else if (type == AGENT_FILES && has == HAS_SNAPSHOT)
		files_open(conn, request);
	else if (type == AGENT_DIFF && has == HAS_PAIR)
		worker_start(conn, request, diff_serve);
	else
		conn_error(conn, ENOSYS,
		    "this inspector lacks operation %u; run spaceimg kernel, "
		    "and then spacectl reload",
		    type);
}
