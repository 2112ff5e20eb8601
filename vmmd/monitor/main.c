/*
 * The monitor of one cell.  It can reach that cell's VMM and agent and nothing
 * else, and believes neither.
 */

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <jansson.h>

#include "base/util.h"
#include "confine/confine.h"
#include "ipc/loop.h"
#include "ipc/role.h"
#include "proto/agent.h"
#include "console.h"
#include "dial.h"
#include "driver.h"

#define RESETS_MAX 3

static const struct driver *driver = &qemu_driver;
static struct peer *engine;
static int is_boot;

static int
on_driver(void *arg UNUSED, struct msg *msg)
{
	uint32_t which;

	memcpy(&which, msg->data, sizeof(which));
	driver = which == DRIVER_FIRECRACKER ? &firecracker_driver :
					       &qemu_driver;
	return (0);
}

static int
on_drive(void *arg UNUSED, struct msg *msg)
{
	struct monitor_start start;
	struct monitor_save save;
	const char *why;

	switch (msg->type) {
	case MONITOR_START:
		memcpy(&start, msg->data, sizeof(start));
		start.kernel_options[sizeof(start.kernel_options) - 1] = '\0';
		is_boot = !start.restore;
		why = driver->start(&start);
		break;
	case MONITOR_PAUSE:
		why = driver->pause();
		break;
	case MONITOR_RESUME:
		why = driver->resume();
		break;
	default:
		memcpy(&save, msg->data, sizeof(save));
		why = driver->save(&save);
	}
	if (why != NULL)
		peer_sendf(engine, MONITOR_FAILED, msg->id, "%s", why);
	else
		peer_send(engine, MONITOR_OK, msg->id, -1, NULL, 0);
	return (0);
}

static int
on_console(void *arg UNUSED, struct msg *msg)
{
	if (msg->type == MONITOR_FINISH)
		dial_shutdown_all();
	console_send(engine, MONITOR_OK, msg->id);
	return (0);
}

static int
on_dial(void *arg UNUSED, struct msg *msg)
{
	dial_start(engine, msg);
	return (0);
}

static int
on_release(void *arg UNUSED, struct msg *msg)
{
	dial_release(msg->id);
	return (0);
}

static void
on_halted(void)
{
	peer_send(engine, MONITOR_HALTED, 0, -1, NULL, 0);
}

/* Any program can print this, so it counts only during a boot. */
static void
on_no_timer(void)
{
	static int resets;

	if (driver != &qemu_driver || !is_boot || dial_has_connected())
		return;
	if (resets++ >= RESETS_MAX || qemu_reset() != NULL)
		qemu_quit();
}

static void
on_stalled(void)
{
	peer_send(engine, MONITOR_STALLED, 0, -1, NULL, 0);
}

static void
on_engine_closed(void *arg UNUSED, const char *why)
{
	if (why != NULL)
		fatalx("engine: %s", why);
	_exit(0);
}

static const struct peer_handler engine_handlers[] = {
	{ MONITOR_DRIVER, BODY_IS(uint32_t), NO_FD, on_driver },
	{ MONITOR_START, BODY_IS(struct monitor_start), NO_FD, on_drive },
	{ MONITOR_PAUSE, BODY_NONE, NO_FD, on_drive },
	{ MONITOR_RESUME, BODY_NONE, NO_FD, on_drive },
	{ MONITOR_SAVE, BODY_IS(struct monitor_save), NO_FD, on_drive },
	{ MONITOR_CONSOLE, BODY_NONE, NO_FD, on_console },
	{ MONITOR_FINISH, BODY_NONE, NO_FD, on_console },
	{ MONITOR_CALL, BODY_AFTER(uint32_t, AGENT_OPEN_MAX), NO_FD, on_dial },
	{ MONITOR_DIAL, BODY_AFTER(uint32_t, AGENT_OPEN_MAX), NO_FD, on_dial },
	{ MONITOR_LISTEN, BODY_AFTER(uint32_t[3], AGENT_OPEN_MAX), NO_FD,
	    on_dial },
	{ MONITOR_FETCH, BODY_AFTER(uint32_t[3], AGENT_OPEN_MAX), WITH_FD,
	    on_dial },
	{ MONITOR_FEED, BODY_AFTER(uint32_t[3], AGENT_OPEN_MAX), WITH_FD,
	    on_dial },
	{ MONITOR_RELEASE, BODY_NONE, NO_FD, on_release },
	{ 0 },
};
static const struct peer_ops engine_ops = { "engine", engine_handlers,
	on_engine_closed };

int
main(int argc, char *argv[])
{
	uid_t uid = role_init(argc, argv);

	/* Or jansson would open /dev/urandom for a seed. */
	json_object_seed(arc4random() | 1);
	loop_base();

	confine_root();
	confine_user(uid, 0, 0);
	console_open(on_halted, on_no_timer);
	qemu_on_stall(on_stalled);
	confine_files(NULL);
	confine_syscalls((const struct syscall_rule *[]){
	    syscalls_base, syscalls_loop, monitor_syscalls, NULL });

	engine = peer_new(ROLE_FD, &engine_ops, NULL);
	loop_run();
}
