/* Driving QEMU.  Its machine is all on its command line, and waits to run. */

#include <stdio.h>

#include "driver.h"
#include "link.h"
#include "qmp.h"
#include "util.h"

#define REPLY_WAIT 60000 /* milliseconds */

static struct link vmm = { "QEMU", -1 };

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
	while ((result = qmp_parse(&vmm.in, id, text)) == QMP_MORE)
		if ((why = link_read(&vmm, deadline)) != NULL)
			return (why);
	return (result == QMP_OK ? NULL : link_fail(&vmm, text));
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
