/*
 * The saver.  It holds only the descriptors that it is given, and waits for the
 * disk so that nobody else has to.  It copies what VMMs wrote, unread.
 */

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "confine.h"
#include "msg.h"
#include "role.h"
#include "saver.h"
#include "sparse.h"
#include "util.h"

static int source = -1;

static int
copy(const struct msg *msg)
{
	uint64_t most;
	off_t size;

	memcpy(&most, msg->data, sizeof(most));
	if ((size = lseek(source, 0, SEEK_END)) == -1)
		return (-1);
	if ((uint64_t)size > most) {
		errno = EFBIG;
		return (-1);
	}
	return (sparse_copy(source, msg->fd, size));
}

static int
obey(struct msg *msg)
{
	if (msg->len != (msg->type == SAVER_COPY ? sizeof(uint64_t) : 0) ||
	    (msg->fd == -1) != (msg->type == SAVER_REPORT))
		fatalx("engine: invalid message");
	switch (msg->type) {
	case SAVER_SOURCE:
		fd_close(&source);
		source = msg->fd;
		msg->fd = -1;
		return (0);
	case SAVER_COPY:
		return (copy(msg));
	case SAVER_SYNC:
		return (fsync(msg->fd));
	case SAVER_REPORT:
		return (msg_write(ROLE_FD, SAVER_DONE, 0, -1, NULL, 0));
	default:
		fatalx("engine: unknown message");
	}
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

	while (msg_read(ROLE_FD, &msg, &store, sizeof(uint64_t)) == 1) {
		if (obey(&msg) == -1) {
			why = strerror(errno);
			msg_write(
			    ROLE_FD, SAVER_FAILED, 0, -1, why, strlen(why));
			break;
		}
		fd_close(&msg.fd);
	}
	_exit(0);
}
