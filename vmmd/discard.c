/*
 * Removing snapshots, in a child, since freeing large files takes a while.  The
 * folder is the engine's, so no link in it is followed.
 */

#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "buf.h"
#include "discard.h"
#include "loop.h"
#include "machine.h"
#include "util.h"
#include "vmmd.h"

static struct buf queue; /* of uint64_t */
static struct event *child_exit;
static int child = -1;
static struct peer *engine;
static size_t syncs_queued, syncs_begun;

static void
remove_snapshot(int snapshots, uint64_t snapshot)
{
	const char *files[] = { part_name(PART_STATE), part_name(PART_MEMORY),
		sums_name(PART_MEMORY), part_name(PART_DISK),
		sums_name(PART_DISK) };
	char id[ID_SIZE];
	int folder;

	snprintf(id, sizeof(id), ID_FORMAT, snapshot);
	if ((folder = open_beneath(snapshots, id, O_PATH, 0)) == -1)
		return;
	for (size_t i = 0; i < nitems(files); i++)
		unlinkat(folder, files[i], 0);
	close(folder);
	if (unlinkat(snapshots, id, AT_REMOVEDIR) == -1 && errno != ENOENT)
		log_warn("cannot remove snapshot %s", id);
}

/* Returns 0, or the errno of syncing the database. */
static int
remove_queued(void)
{
	int snapshots = open_beneath(AT_FDCWD, "engine/snapshots", O_PATH, 0);
	int journal = open_beneath(
	    AT_FDCWD, "engine/state.db-wal", O_RDONLY | O_NONBLOCK, 0);
	uint64_t snapshot;
	int error = 0;

	/*
	 * Or a power cut could bring a record back without its files.  What is
	 * spared goes at the engine's next start.  A closed database has no
	 * journal.
	 */
	if ((journal == -1 || fsync(journal) == -1) &&
	    (error = errno) != ENOENT) {
		log_warn("cannot sync state.db");
		buf_free(&queue);
	}
	fd_close(&journal);
	for (size_t at = 0; at < queue.len; at += sizeof(snapshot)) {
		memcpy(&snapshot, queue.data + at, sizeof(snapshot));
		remove_snapshot(snapshots, snapshot);
	}
	fd_close(&snapshots);
	return (error);
}

static void start_child(void);

static void
reap(void)
{
	siginfo_t info = { 0 };

	waitid(P_PIDFD, child, &info, WEXITED);
	for (; syncs_begun > 0; syncs_begun--)
		peer_send(engine, VMMD_SYNCED,
		    info.si_code == CLD_EXITED ? info.si_status : EINTR, -1,
		    NULL, 0);
	loop_free(&child_exit);
	fd_close(&child);
}

static void
on_child_exit(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	reap();
	if (queue.len > 0)
		start_child();
}

static void
start_child(void)
{
	pid_t pid;

	if ((pid = fork()) == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		close_range(STDERR_FILENO + 1, ~0U, 0);
		_exit(remove_queued());
	}
	if (pid == -1 || (child = pidfd_open(pid, 0)) == -1)
		fatal("cannot remove snapshots");
	buf_free(&queue);
	syncs_begun = syncs_queued;
	syncs_queued = 0;
	child_exit = loop_event(child, EV_READ, on_child_exit, NULL);
	loop_add(child_exit, -1);
}

void
discard_snapshot(uint64_t snapshot)
{
	buf_add(&queue, &snapshot, sizeof(snapshot));
	if (child == -1)
		start_child();
}

void
discard_sync(struct peer *peer)
{
	engine = peer;
	syncs_queued++;
	discard_snapshot(0);
}

void
discard_finish(void)
{
	if (child != -1)
		reap();
	remove_queued();
	buf_free(&queue);
}
