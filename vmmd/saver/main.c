/*
 * The saver.  It holds only the descriptors that it is given, and waits for the
 * disk so that nobody else has to.  It copies and hashes what VMMs wrote,
 * and makes nothing of it.
 */

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/sparse.h"
#include "base/util.h"
#include "confine/confine.h"
#include "ipc/msg.h"
#include "ipc/role.h"
#include "proto/saver.h"
#include "extents.h"
#include "merge.h"
#include "patch.h"

static int files[SAVER_FILES];

static void
forget_files(void)
{
	for (size_t i = 0; i < nitems(files); i++)
		files[i] = -1;
}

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
patch(struct sums *sums, struct sums *old UNUSED)
{
	if (sums_read(sums, files[SAVER_OLD_SUMS]) == -1 ||
	    patch_memory(files, sums) == -1)
		return (-1);
	return (sums_write(sums, files[SAVER_SUMS]));
}

static int
merge(struct sums *sums, struct sums *old UNUSED)
{
	if (sums_read(sums, files[SAVER_OLD_SUMS]) == -1 ||
	    merge_diff(files[SAVER_SOURCE], files[SAVER_TARGET], sums) == -1)
		return (-1);
	return (sums_write(sums, files[SAVER_SUMS]));
}

static int
sum(struct sums *sums, struct sums *old)
{
	char *stale = NULL;
	int rv;

	if (files[SAVER_OLD] != -1 &&
	    sums_read(old, files[SAVER_OLD_SUMS]) == 0)
		stale = extents_compare(
		    files[SAVER_TARGET], files[SAVER_OLD], sums->n);
	rv = sums_compute(sums, files[SAVER_TARGET], old, stale);
	free(stale);
	return (rv == -1 ? -1 : sums_write(sums, files[SAVER_SUMS]));
}

static int
check(struct sums *sums, struct sums *old)
{
	if (sums_read(old, files[SAVER_OLD_SUMS]) == -1 ||
	    sums_compute(sums, files[SAVER_SOURCE], NULL, NULL) == -1)
		return (-1);
	errno = EBADMSG;
	return (memcmp(sums->v, old->v, sums->n * sizeof(*sums->v)) ? -1 : 0);
}

static int
with_sums(int (*fn)(struct sums *, struct sums *), uint64_t size)
{
	struct sums sums = sums_new(size), old = sums_new(size);
	int rv = fn(&sums, &old);

	free(sums.v);
	free(old.v);
	return (rv);
}

static int
do_job(const struct msg *msg)
{
	uint64_t size;
	int rv;

	memcpy(&size, msg->data, sizeof(size));
	if (msg->type == SAVER_COPY)
		rv = copy(size);
	else if (msg->type == SAVER_PATCH)
		rv = with_sums(patch, size);
	else if (msg->type == SAVER_MERGE)
		rv = with_sums(merge, size);
	else
		rv = with_sums(msg->type == SAVER_SUM ? sum : check, size);
	for (size_t i = 0; i < nitems(files); i++)
		fd_close(&files[i]);
	return (rv);
}

static int
obey(struct msg *msg)
{
	if (msg->type == SAVER_FILE && msg->id < SAVER_FILES) {
		fd_close(&files[msg->id]);
		files[msg->id] = msg->fd;
		msg->fd = -1;
		return (0);
	}
	if (msg->type == SAVER_SYNC)
		return (fsync(msg->fd));
	if (msg->type == SAVER_REPORT)
		return (msg_write(ROLE_FD, SAVER_DONE, 0, -1, NULL, 0));
	if (msg->type < SAVER_COPY || msg->type > SAVER_CHECK ||
	    msg->len != sizeof(uint64_t))
		fatalx("engine: invalid message");
	return (do_job(msg));
}

int
main(int argc, char *argv[])
{
	uid_t uid = role_init(argc, argv);
	struct buf store = { 0 };
	struct msg msg;
	const char *why;

	confine_root();
	confine_user(uid, 0, 0);
	confine_files(NULL);
	confine_syscalls((const struct syscall_rule *[]){
	    syscalls_base, saver_syscalls, NULL });

	if (role_is_on_trial())
		_exit(0);
	forget_files();
	while (msg_read(ROLE_FD, &msg, &store, sizeof(uint64_t)) == 1) {
		if (obey(&msg) == -1) {
			why = errno == EBADMSG ? "its contents have changed" :
						 strerror(errno);
			msg_write(
			    ROLE_FD, SAVER_FAILED, 0, -1, why, strlen(why));
			break;
		}
		fd_close(&msg.fd);
	}
	_exit(0);
}
