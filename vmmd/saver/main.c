/*
 * The saver.  It holds only the descriptors that it is given, and waits for the
 * disk so that nobody else has to.  It copies and hashes what VMMs wrote,
 * and makes nothing of it.
 */

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/sparse.h"
#include "base/util.h"
#include "confine/confine.h"
#include "ipc/msg.h"
#include "ipc/role.h"
#include "proto/saver.h"
#include "blocks.h"
#include "peek.h"
#include "sums.h"

static int syncing[16]; /* until the next job or report */
static size_t nsyncing;
static int files[SAVER_FILES];
static struct stack stack;
static struct buf seen; /* by each SEE since the last TRIM */

static int
copy(uint64_t most)
{
	off_t size;

	if ((size = lseek(files[SAVER_SOURCE], 0, SEEK_END)) == -1)
		return (-1);
	if ((uint64_t)size > most) {
		errno = EFBIG;
		return (-1);
	}
	return (sparse_copy(files[SAVER_SOURCE], files[SAVER_TARGET], size));
}

static int
write_layer(uint32_t type, const struct saver_job *job)
{
	struct top source = { files[SAVER_SOURCE], files[SAVER_MARKS],
		job->size / BLOCK_SIZE };
	struct writer w = { files[SAVER_TARGET], files[SAVER_INDEX],
		source.blocks,
		type == SAVER_ADOPT || (job->flags & SAVER_IN_PLACE) };
	int rv;

	/* The other two do not know what is beneath, so they keep all zeros. */
	if (type == SAVER_SCAN || type == SAVER_PEEK)
		w.base = &stack;

	/* A disk's top has few unchanged blocks, but a memory may have many. */
	w.is_exact = source.marks != -1;
	if (files[SAVER_SUMS] != -1 &&
	    sums_check(&source, files[SAVER_SUMS]) == -1) {
		stack.culprit = 1;
		return (-1);
	}
	if (type == SAVER_PEEK)
		rv = peek_memory(&w, files, job);
	else if (type == SAVER_MERGE)
		rv = blocks_from_stack(&w, &stack);
	else if (type == SAVER_SCAN && (job->flags & SAVER_WHOLE))
		rv = blocks_from_image(&w, &source);
	else
		rv = blocks_from_top(&w, &source);
	if (rv == 0)
		rv = writer_finish(&w);
	writer_free(&w);
	return (rv);
}

static int
do_job(uint32_t type, const struct saver_job *job)
{
	int rv;

	if (stack_load(&stack) == -1)
		return (-1);
	if ((type == SAVER_SEE || type == SAVER_TRIM) && stack.depth == 0)
		fatalx("engine: no layer to trim");

	/* Without this, a lost file would yield a layer that has no data. */
	if (type >= SAVER_SCAN &&
	    (files[SAVER_TARGET] == -1) != (type == SAVER_ADOPT))
		fatalx("engine: the wrong files for a layer");
	switch (type) {
	case SAVER_COPY:
		return (copy(job->size));
	case SAVER_EMPTY:
		return (sparse_punch(files[SAVER_TARGET], job->size, 0));
	case SAVER_CHECK:
		return (blocks_check(&stack));
	case SAVER_SEE:
		blocks_note_seen(&seen, &stack);
		return (0);
	case SAVER_TRIM:
		rv = blocks_trim(&seen, &stack.layers[0], files[SAVER_TARGET]);
		buf_free(&seen);
		return (rv);
	default:
		return (write_layer(type, job));
	}
}

static int
finish_syncs(void)
{
	int rv = 0;

	for (size_t i = 0; i < nsyncing && rv == 0; i++)
		if ((rv = fsync(syncing[i])) == 0)
			close(syncing[i]);
	nsyncing = 0;
	return (rv);
}

/* Files whose writeback has all begun share one commit of the host's journal.
 */
static int
begin_sync(int fd)
{
	sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
	syncing[nsyncing++] = fd;
	return (nsyncing == nitems(syncing) ? finish_syncs() : 0);
}

static int
obey(struct msg *msg)
{
	struct saver_job job;

	if (msg->type == SAVER_FILE && msg->id < SAVER_FILES && msg->fd != -1) {
		fd_close(&files[msg->id]);
		files[msg->id] = msg->fd;
		return (0);
	}
	if (msg->type == SAVER_LAYER && msg->fd != -1)
		return (stack_add(&stack, msg->fd));
	if (msg->type == SAVER_SYNC)
		return (begin_sync(msg->fd));
	if (finish_syncs() == -1)
		return (-1);
	if (msg->type == SAVER_REPORT)
		return (msg_write(ROLE_FD, SAVER_DONE, 0, -1, NULL, 0));
	if (msg->type < SAVER_COPY || msg->type > SAVER_ADOPT ||
	    msg->len != sizeof(job))
		fatalx("engine: invalid message");
	memcpy(&job, msg->data, sizeof(job));
	if (do_job(msg->type, &job) == -1)
		return (-1);
	for (size_t i = 0; i < nitems(files); i++)
		fd_close(&files[i]);
	stack_close(&stack);
	return (0);
}

int
main(int argc, char *argv[])
{
	uid_t uid = role_init(argc, argv);
	struct buf store = { 0 };
	struct msg msg;
	const char *why;

	peek_init();
	confine_root();
	confine_user(uid, 0, 0);
	confine_files(NULL);
	confine_syscalls((const struct syscall_rule *[]){
	    syscalls_base, saver_syscalls, NULL });

	if (role_is_on_trial())
		_exit(0);
	for (size_t i = 0; i < nitems(files); i++)
		files[i] = -1;
	while (msg_read(ROLE_FD, &msg, &store, sizeof(struct saver_job)) == 1) {
		if (obey(&msg) == 0)
			continue;
		why = layer_strerror(errno);
		msg_write(
		    ROLE_FD, SAVER_FAILED, stack.culprit, -1, why, strlen(why));
		break;
	}
	_exit(0);
}
