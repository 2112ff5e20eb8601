/* Driving QEMU.  Its machine is all on its command line, and waits to run. */

#include <sys/socket.h>
#include <sys/un.h>

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"
#include "qmp.h"
#include "util.h"

#define REPLY_WAIT 60000 /* milliseconds */
#define READ_SIZE  4096

static int control = -1;
static struct buf in;
static char text[QMP_TEXT_SIZE];

static const char *
fail(const char *why)
{
	static char error[QMP_TEXT_SIZE + 32];

	snprintf(error, sizeof(error), "QEMU: %s", why);
	fd_close(&control);
	buf_free(&in);
	return (error);
}

static const char *
exchange(const char *command, const char *arguments)
{
	static int id;
	struct pollfd readable = { control, POLLIN };
	int64_t left, deadline = monotonic_ms() + REPLY_WAIT;
	enum qmp_result result;
	char line[256];
	ssize_t n;

	id = id % 1000000 + 1;
	n = snprintf(line, sizeof(line),
	    "{\"execute\":\"%s\",\"arguments\":{%s},\"id\":%d}\n", command,
	    arguments, id);
	if (write_all(control, line, n) == -1)
		return (fail(strerror(errno)));
	while ((result = qmp_parse(&in, id, text)) == QMP_MORE) {
		if ((left = deadline - monotonic_ms()) <= 0 ||
		    poll(&readable, 1, left) != 1)
			return (fail("it does not answer"));
		if ((n = read(
			 control, buf_reserve(&in, READ_SIZE), READ_SIZE)) <= 0)
			return (fail("it has gone"));
		in.len += n;
	}
	return (result == QMP_OK ? NULL : fail(text));
}

static const char *
execute(const char *command, const char *arguments)
{
	const struct sockaddr_un sun = { AF_UNIX, MONITOR_CONTROL_PATH };
	const char *why;

	if (control == -1) {
		if ((control = socket(AF_UNIX,
			 SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) ==
			-1 ||
		    connect(control, (const struct sockaddr *)&sun,
			sizeof(sun)) == -1)
			return (fail(strerror(errno)));
		if ((why = exchange("qmp_capabilities", "")) != NULL)
			return (why);
	}
	return (exchange(command, arguments));
}

/* While a snapshot is still loading, this takes effect once it has. */
static const char *
qemu_resume(void)
{
	return (execute("cont", ""));
}

static const char *
qemu_start(const struct monitor_start *start UNUSED)
{
	return (qemu_resume());
}

static const char *
qemu_pause(void)
{
	return (execute("stop", ""));
}

/* Despite its name it needs no Xen: it is a migration without the memory. */
static const char *
qemu_save(void)
{
	return (execute("xen-save-devices-state",
	    "\"filename\":\"/state\",\"live\":false"));
}

const struct driver qemu_driver = { qemu_start, qemu_pause, qemu_resume,
	qemu_save };
