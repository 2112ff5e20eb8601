/*
 * Syncing the database and removing snapshots, in children, since both wait for
 * the disk.  The folder is the engine's, so no link in it is followed.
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

#include "base/buf.h"
#include "base/util.h"
#include "confine/sigsys.h"
#include "ipc/loop.h"
#include "proto/machine.h"
#include "proto/vmmd.h"
#include "discard.h"

struct child {
	int pidfd; /* or -1 */
	struct event *exit;
};

/* Two, so that a client's sync does not wait for a large removal. */
static struct child remover = { -1 }, syncer = { -1 };
static struct buf queue, removing; /* of uint64_t */
static struct peer *engine;
static size_t syncs_queued, syncs_begun;

static void
remove_snapshot(int snapshots, uint64_t snapshot)
{
	const char *files[] = { part_name(PART_STATE), part_name(PART_MEMORY),
		sums_name(PART_MEMORY), index_name(PART_MEMORY),
		part_name(PART_DISK), sums_name(PART_DISK),
		index_name(PART_DISK), part_name(PART_MARKS) };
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

/* Returns 0 or an errno.  A closed database has no journal. */
static int
sync_database(void)
{
	int journal = open_beneath(
	    AT_FDCWD, "engine/state.db-wal", O_RDONLY | O_NONBLOCK, 0);
	int error = 0;

	if ((journal == -1 || fsync(journal) == -1) &&
	    (error = errno) != ENOENT)
		log_warn("cannot sync state.db");
	fd_close(&journal);
	return (error);
}

/*
 * The database is synced first, or a power cut could bring a record back
 * without its files.  What is spared goes at the engine's next start.
 */
static int
remove_queued(void)
{
	int error = sync_database(), snapshots;
	uint64_t snapshot;

	if (error != 0 && error != ENOENT)
		return (error);
	snapshots = open_beneath(AT_FDCWD, "engine/snapshots", O_PATH, 0);
	for (size_t at = 0; at < queue.len; at += sizeof(snapshot)) {
		memcpy(&snapshot, queue.data + at, sizeof(snapshot));
		remove_snapshot(snapshots, snapshot);
	}
	fd_close(&snapshots);
	return (0);
}

static void on_child_exit(int, short, void *);

static void
start(struct child *child, int (*work)(void))
{
	pid_t pid;

	if ((pid = fork()) == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		close_range(STDERR_FILENO + 1, ~0U, 0);
		_exit(work());
	}
	if (pid == -1 || (child->pidfd = pidfd_open(pid, 0)) == -1)
		fatal("cannot fork");
	child->exit = loop_event(child->pidfd, EV_READ, on_child_exit, child);
	loop_add(child->exit, -1);
}

static void
start_what_is_queued(void)
{
	if (remover.pidfd == -1 && queue.len > 0) {
		start(&remover, remove_queued);
		removing = queue;
		queue = (struct buf){ 0 };
	}
	if (syncer.pidfd == -1 && syncs_queued > 0) {
		start(&syncer, sync_database);
		syncs_begun = syncs_queued;
		syncs_queued = 0;
	}
}

/* A child that is killed, as for lack of memory, leaves its work to another. */
static void
requeue(const struct child *child)
{
	if (child == &remover)
		buf_add(&queue, removing.data, removing.len);
	else {
		syncs_queued += syncs_begun;
		syncs_begun = 0;
	}
}

static void
reap(struct child *child)
{
	siginfo_t info = { 0 };

	if (child->pidfd == -1)
		return;
	waitid(P_PIDFD, child->pidfd, &info, WEXITED);
	if (info.si_code != CLD_EXITED && info.si_status == SIGSYS) {
		sigsys_wait(info.si_pid);
		log_warnx("the %s died: %s",
		    child == &syncer ? "syncer" : "remover",
		    sigsys_strsignal(info.si_pid, SIGSYS));
	}
	if (info.si_code == CLD_KILLED && info.si_status == SIGKILL)
		requeue(child);
	if (child == &remover)
		buf_free(&removing);
	for (; child == &syncer && syncs_begun > 0; syncs_begun--)
		peer_send(engine, VMMD_SYNCED,
		    info.si_code == CLD_EXITED ? info.si_status : EINTR, -1,
		    NULL, 0);
	loop_free(&child->exit);
	fd_close(&child->pidfd);
}

static void
on_child_exit(int fd UNUSED, short what UNUSED, void *arg)
{
	reap(arg);
	start_what_is_queued();
}

void
discard_snapshot(uint64_t snapshot)
{
	buf_add(&queue, &snapshot, sizeof(snapshot));
	start_what_is_queued();
}

void
discard_sync(struct peer *peer)
{
	engine = peer;
	syncs_queued++;
	start_what_is_queued();
}

void
discard_finish(void)
{
	reap(&syncer);
	reap(&remover);
	remove_queued();
	buf_free(&queue);
}
