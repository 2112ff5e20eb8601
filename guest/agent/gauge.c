/* What the guest is using, by its own kernel's account.  Runs in a worker. */

#include <sys/statvfs.h>

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "proto/agent.h"
#include "gauge.h"
#include "worker.h"

#define SAMPLE_MICROSECONDS 100000

struct ticks {
	uint64_t all, busy;
};

static char *
read_proc(const char *path)
{
	static char text[4096];

	if (file_read(AT_FDCWD, path, text, sizeof(text)) == -1)
		worker_fail(errno, "%s: %s", path, strerror(errno));
	return (text);
}

static struct ticks
read_ticks(void)
{
	enum { IDLE = 3, IOWAIT, COLUMNS = 8 };
	char *s = read_proc("/proc/stat") + strlen("cpu");
	struct ticks t = { 0 };
	uint64_t n;

	for (int i = 0; i < COLUMNS; i++) {
		t.all += n = strtoull(s, &s, 10);
		t.busy += i == IDLE || i == IOWAIT ? 0 : n;
	}
	return (t);
}

static uint64_t
memory(const char *text, const char *key)
{
	const char *s = strstr(text, key);

	return (s != NULL ? strtoull(s + strlen(key), NULL, 10) * KIB : 0);
}

static void
measure(const struct attrs *request UNUSED)
{
	struct ticks before = read_ticks(), after;
	struct agent_gauge g = { 0 };
	struct statvfs disk;
	const char *text;

	usleep(SAMPLE_MICROSECONDS);
	after = read_ticks();
	g.cpus = sysconf(_SC_NPROCESSORS_ONLN);
	if (after.all > before.all)
		g.busy = (after.busy - before.busy) * 100 /
		    (after.all - before.all);
	g.ticks = after.all;
	g.busy_ticks = after.busy;
	text = read_proc("/proc/meminfo");
	g.memory = memory(text, "MemTotal:");
	g.memory_used = g.memory - memory(text, "MemAvailable:");
	g.memory_cached = memory(text, "\nCached:");
	if (statvfs("/", &disk) == -1)
		worker_fail(errno, "/: %s", strerror(errno));
	g.disk = disk.f_blocks * disk.f_frsize;
	g.disk_used = g.disk - disk.f_bfree * disk.f_frsize;
	worker_finish(AGENT_READING, &g, sizeof(g));
}

void
gauge_open(struct conn *conn, const struct attrs *request)
{
	worker_start(conn, request, measure);
}
