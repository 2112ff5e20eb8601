/*
 * A drive.  It holds only descriptors: its own top, which it writes, and layers
 * that it reads.  It takes a guest's blocks as opaque bytes, but the VMM can
 * reach it, so nothing that it can write is ever shared.
 */

#include <sys/prctl.h>
#include <sys/socket.h>

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "confine/confine.h"
#include "ipc/msg.h"
#include "ipc/role.h"
#include "proto/drive.h"
#include "file.h"

static struct file file = { { -1, -1 } };
static int device = -1, listener = -1, engine = -1;
static struct buf store;

static struct stack next_base;
static int has_base, is_shedding, has_told_damage;
static struct walk shedding;

static void
hear_vmmd(void)
{
	int *const places[] = { [DRIVE_LISTENER] = &listener,
		[DRIVE_DATA] = &file.top.data,
		[DRIVE_MARKS] = &file.top.marks,
		[DRIVE_DEVICE] = &device };
	struct msg msg;
	uint64_t size;

	do {
		if (msg_read(ROLE_FD, &msg, &store, sizeof(size)) != 1 ||
		    msg.type < DRIVE_LISTENER || msg.type > DRIVE_DEVICE ||
		    msg.fd == -1 ||
		    msg.len != (msg.type == DRIVE_DEVICE ? sizeof(size) : 0))
			fatalx("vmmd: invalid message");
		*places[msg.type] = msg.fd;
	} while (msg.type != DRIVE_DEVICE);
	memcpy(&size, msg.data, sizeof(size));
	file.top.blocks = size / BLOCK_SIZE;
	close(ROLE_FD);
}

/* With no engine to hear it, the next one is told of damage again. */
static void
tell_engine(enum drive_msg type, size_t culprit, const char *text)
{
	msg_write(engine, type, culprit, -1, text, strlen(text));
}

static void
change_base(void)
{
	if (stack_load(&next_base) == -1) {
		tell_engine(
		    DRIVE_FAILED, next_base.culprit, layer_strerror(errno));
		stack_close(&next_base);
		return;
	}
	stack_close(&file.base);
	file.base = next_base;
	next_base = (struct stack){ 0 };
	has_base = 1;
	has_told_damage = 0;
	shedding = (struct walk){ 0 };
	if (!(is_shedding = file.top.data != -1))
		tell_engine(DRIVE_DONE, 0, "");
}

/* What it cannot free does no harm, and is tried again at the next BASE. */
static void
shed(void)
{
	if (top_shed(&file.top, &file.base, &shedding) == 0 &&
	    shedding.count > 0)
		return;
	is_shedding = 0;
	tell_engine(DRIVE_DONE, 0, "");
}

static void
drop_engine(void)
{
	fd_close(&engine);
	stack_close(&next_base);
	is_shedding = 0;
}

static void
hear_engine(void)
{
	struct msg msg;

	if (msg_read(engine, &msg, &store, 0) != 1)
		drop_engine();
	else if (msg.type == DRIVE_BASE && msg.fd == -1)
		change_base();
	else if (msg.type != DRIVE_LAYER || msg.fd == -1 ||
	    stack_add(&next_base, msg.fd) == -1)
		fatalx("engine: invalid message");
}

/* It goes on once the VMM has gone, so that its end is not taken for a cause.
 */
static void
take_turn(void)
{
	struct pollfd fds[] = { { has_base ? device : -1, POLLIN },
		{ engine, POLLIN }, { listener, POLLIN } };

	if (poll(fds, nitems(fds), is_shedding ? 0 : -1) == -1)
		return;
	if (fds[0].revents != 0 && file_serve() == -1)
		device = -1;
	if (fds[1].revents != 0)
		hear_engine();
	if (fds[2].revents != 0) {
		drop_engine();
		engine = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
		has_told_damage = 0;
	}
	if (is_shedding)
		shed();
	if (file.base.culprit != 0 && !has_told_damage) {
		tell_engine(DRIVE_DAMAGED, file.base.culprit,
		    layer_strerror(file.base.error));
		has_told_damage = 1;
	}
}

int
main(int argc, char *argv[])
{
	uid_t uid = role_init(argc, argv);

	/* The VMM outlives the daemon, and needs its files. */
	if (prctl(PR_SET_PDEATHSIG, 0) == -1)
		fatal("prctl");
	if (!role_is_on_trial())
		hear_vmmd();
	file_init(&file, role_is_on_trial() ? ROLE_FD : device);

	confine_root();
	confine_user(uid, 0, 0);
	confine_files(NULL);
	confine_syscalls((const struct syscall_rule *[]){
	    syscalls_base, drive_syscalls, NULL });

	while (!role_is_on_trial())
		take_turn();
	_exit(0);
}
