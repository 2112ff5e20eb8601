/* Driving QEMU.  Its machine is all on its command line, and waits to run. */

#include <poll.h>
#include <stdio.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "driver.h"
#include "link.h"
#include "qmp.h"

#define REPLY_WAIT 60000 /* milliseconds */
#define NO_COMMAND (-1)

static struct link vmm = { "QEMU", -1 };
static void (*on_stall)(void);
static struct event *stall;

static void
report_stall(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	on_stall();
}

void
qemu_on_stall(void (*fn)(void))
{
	on_stall = fn;
	stall = loop_timer(report_stall, NULL);
}

/* A stall is reported from the loop, so after the answer to any call. */
static enum qmp_result
parse(int id, char text[QMP_TEXT_SIZE])
{
	enum qmp_result result;

	while ((result = qmp_parse(&vmm.in, id, text)) == QMP_STALLED)
		loop_add(stall, 0);
	return (result);
}

static void
parse_events(void)
{
	char text[QMP_TEXT_SIZE];

	if (parse(NO_COMMAND, text) != QMP_MORE)
		link_fail(&vmm, text);
}

/* A call may have taken the bytes since the loop saw them. */
static void
on_readable(int fd, short what UNUSED, void *arg UNUSED)
{
	if (poll(&(struct pollfd){ fd, POLLIN }, 1, 0) == 1 &&
	    link_read(&vmm, monotonic_ms() + REPLY_WAIT) == NULL)
		parse_events();
}

static const char *
exchange(const char *command, const char *arguments)
{
	static int id;
	int64_t deadline = monotonic_ms() + REPLY_WAIT;
	char line[256], text[QMP_TEXT_SIZE];
	enum qmp_result result;
	const char *why;

	id = id % 1000000 + 1;
	snprintf(line, sizeof(line),
	    "{\"execute\":\"%s\",\"arguments\":{%s},\"id\":%d}\n", command,
	    arguments, id);
	if ((why = link_write(&vmm, line)) != NULL)
		return (why);
	while ((result = parse(id, text)) == QMP_MORE)
		if ((why = link_read(&vmm, deadline)) != NULL)
			return (why);
	if (result != QMP_OK)
		return (link_fail(&vmm, text));
	if (vmm.readable == NULL) {
		vmm.readable = loop_event(
		    vmm.fd, EV_READ | EV_PERSIST, on_readable, NULL);
		loop_add(vmm.readable, -1);
	}
	parse_events();
	return (NULL);
}

static const char *
execute(const char *command, const char *arguments)
{
	const char *why;

	if (vmm.fd == -1 &&
	    ((why = link_dial(&vmm)) != NULL ||
		(why = exchange("qmp_capabilities", "")) != NULL))
		return (why);
	return (exchange(command, arguments));
}

/* While a snapshot is still loading, this takes effect once it has. */
static const char *
qemu_resume(void)
{
	return (execute("cont", ""));
}

static const char *
throttle(const char *drive, uint64_t rate)
{
	char arguments[160];

	snprintf(arguments, sizeof(arguments),
	    "\"device\":\"%s\",\"bps\":%" PRIu64 ",\"bps_rd\":0,\"bps_wr\":0,"
	    "\"iops\":0,\"iops_rd\":0,\"iops_wr\":0",
	    drive, rate);
	return (execute("block_set_io_throttle", arguments));
}

static const char *
qemu_start(const struct monitor_start *start)
{
	const char *why;
	char volume[32];

	if (start->disk_rate == 0)
		return (qemu_resume());
	if ((why = throttle("image", start->disk_rate)) == NULL)
		why = throttle("disk", start->disk_rate);
	for (size_t i = 0; why == NULL && i < start->machine.nvolumes; i++) {
		snprintf(volume, sizeof(volume), "volume%zu", i);
		why = throttle(volume, start->disk_rate);
	}
	for (size_t i = 0; why == NULL && i < start->machine.nattached; i++) {
		snprintf(volume, sizeof(volume), "attached%zu", i);
		why = throttle(volume, start->disk_rate);
	}
	return (why != NULL ? why : qemu_resume());
}

static const char *
qemu_pause(void)
{
	return (execute("stop", ""));
}

/* At any other time, a reset ends QEMU. */
const char *
qemu_reset(void)
{
	const char *why;

	if ((why = execute("set-action", "\"reboot\":\"reset\"")) != NULL ||
	    (why = execute("system_reset", "")) != NULL)
		return (why);
	return (execute("set-action", "\"reboot\":\"shutdown\""));
}

void
qemu_quit(void)
{
	execute("quit", "");
}

/* Despite its name it needs no Xen: it is a migration without the memory. */
static const char *
qemu_save(const struct monitor_save *save UNUSED)
{
	return (execute("xen-save-devices-state",
	    "\"filename\":\"/state\",\"live\":false"));
}

const struct driver qemu_driver = { qemu_start, qemu_pause, qemu_resume,
	qemu_save };
