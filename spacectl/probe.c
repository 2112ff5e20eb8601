/*
 * Trials of the daemon's programs.  Each confines itself as it would for the
 * daemon, but as nobody, in a scratch root and a network that leads nowhere.
 */

#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <net/if.h>

#include <bsd/string.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "confine/sigsys.h"
#include "confine/uids.h"
#include "ipc/msg.h"
#include "ipc/role.h"
#include "proto/monitor.h"
#include "proto/vmmd.h"
#include "probe.h"

#define NOBODY	   65534
#define TRIAL_WAIT 60 /* seconds */
#define NO_CELL	   UINT32_MAX

struct kind {
	const char *name;
	const char *program;
	uint32_t who; /* what vmmd is to become: a cell inherits its filter */
};

static const struct kind kinds[] = {
	{ "control", "control", NO_CELL },
	{ "engine", "engine", NO_CELL },
	{ "audit", "audit", NO_CELL },
	{ "netd", "netd", NO_CELL },
	{ "vmmd", "vmmd", NO_CELL },
	{ "keyd", "keyd", NO_CELL },
	{ "api", "api", NO_CELL },
	{ "cluster", "cluster", NO_CELL },
	{ "courier", "courier", NO_CELL },
	{ "token", "token", NO_CELL },
	{ "monitor", "vmmd", UID_MONITOR },
	{ "saver", "vmmd", UID_SAVER },
	{ "edge", "vmmd", UID_EDGE },
	{ "uplink", "vmmd", UID_UPLINK },
	{ "bridge", "vmmd", UID_BRIDGE },
	{ "drive", "vmmd", UID_DRIVE },
};

static void
find_libexec(char libexec[PATH_MAX])
{
	char self[PATH_MAX];

	if (realpath("/proc/self/exe", self) == NULL)
		fatal("/proc/self/exe");
	snprintf(
	    libexec, PATH_MAX, "%s/libexec/spaced", dirname(dirname(self)));
}

/* With the loopback up, a lookup gets as far as sending its query. */
static void
enter_scratch(const char *folder)
{
	struct ifreq lo = { .ifr_name = "lo", .ifr_flags = IFF_UP };
	int sock;

	if (unshare(CLONE_NEWNS | CLONE_NEWNET) == -1 ||
	    mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == -1 ||
	    mount("trial", folder, "tmpfs", MS_NOSUID | MS_NODEV | MS_NOEXEC,
		xasprintf("mode=755,uid=%d", NOBODY)) == -1 ||
	    chdir(folder) == -1 ||
	    (sock = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)) == -1 ||
	    ioctl(sock, SIOCSIFFLAGS, &lo) == -1)
		fatal("cannot make namespaces");

	/* What one or another expects to find in its root. */
	umask(0);
	if (mkdir("empty", 0755) == -1 || mknod("tun", S_IFREG, 0) == -1 ||
	    mkfifo(MONITOR_CONSOLE_PATH, 0666) == -1)
		fatal("%s", folder);
}

static const char *
last_line(int output, char *text, size_t size)
{
	off_t end = lseek(output, 0, SEEK_END), room = size - 1;
	ssize_t n = pread(output, text, room, end > room ? end - room : 0);
	const char *newline;

	while (n > 0 && text[n - 1] == '\n')
		n--;
	text[n > 0 ? n : 0] = '\0';
	return ((newline = strrchr(text, '\n')) != NULL ? newline + 1 : text);
}

static int
judge(const char *name, pid_t pid, int output, char why[PROBE_WHY_SIZE])
{
	char text[PROBE_WHY_SIZE - 64];
	int how = 0;

	waitpid(pid, &how, 0);
	if (how == 0)
		return (0);
	if (WIFSIGNALED(how) && WTERMSIG(how) == SIGSYS)
		sigsys_wait(pid);
	if (WIFSIGNALED(how))
		snprintf(why, PROBE_WHY_SIZE, "%s died: %s", name,
		    sigsys_strsignal(pid, WTERMSIG(how)));
	else
		snprintf(why, PROBE_WHY_SIZE, "%s did not start: %s", name,
		    last_line(output, text, sizeof(text)));
	return (-1);
}

static int
probe(
    const struct kind *kind, struct vmmd_setup *setup, char why[PROBE_WHY_SIZE])
{
	char folder[] = "/tmp/spaced-doctor.XXXXXX";
	int pair[2] = { -1, -1 }, output, rv = -1;
	pid_t pid = -1;

	find_libexec(setup->libexec);
	sigsys_listen();
	signal(SIGCHLD, SIG_DFL);
	if ((output = memfd_create("output", MFD_CLOEXEC)) == -1 ||
	    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == -1 ||
	    (strcmp(kind->program, "vmmd") == 0 &&
		msg_write(pair[0], VMMD_TRY, kind->who, -1, setup,
		    sizeof(*setup)) == -1) ||
	    mkdtemp(folder) == NULL || (pid = fork()) == -1)
		snprintf(why, PROBE_WHY_SIZE, "cannot try %s: %s", kind->name,
		    strerror(errno));
	if (pid == 0) {
		dup2(output, STDOUT_FILENO);
		dup2(output, STDERR_FILENO);
		log_init("spacectl", ROLE_F_TRIAL);
		enter_scratch(folder);
		alarm(TRIAL_WAIT);
		role_exec(setup->libexec, kind->program, NOBODY, pair[1]);
	}
	if (pid != -1)
		rv = judge(kind->name, pid, output, why);
	rmdir(folder);
	fd_close(&pair[0]);
	fd_close(&pair[1]);
	fd_close(&output);
	return (rv);
}

size_t
probe_roles(void (*failed)(void *, const char *), void *arg)
{
	static struct vmmd_setup setup = { DRIVER_QEMU };
	char why[PROBE_WHY_SIZE];
	size_t failures = 0;

	for (size_t i = 0; i < nitems(kinds); i++) {
		if (probe(&kinds[i], &setup, why) == -1) {
			failed(arg, why);
			failures++;
		}
	}
	return (failures);
}

int
probe_vmm(enum vmm_driver driver, const char *path, char why[PROBE_WHY_SIZE])
{
	static struct vmmd_setup setup;

	setup.driver = driver;
	strlcpy(setup.vmm, path, sizeof(setup.vmm));
	return (
	    probe(&(struct kind){ "the VMM", "vmmd", UID_VMM }, &setup, why));
}
