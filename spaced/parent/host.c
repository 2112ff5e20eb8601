/* Root: what this machine offers.  Runs the VMM, as nobody, for its version. */

#include <sys/ioctl.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <linux/fs.h>

#include <bsd/string.h>
#include <cpuid.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <libgen.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "host.h"
#include "util.h"

#define NOBODY	     65534
#define VERSION_WAIT 10 /* seconds */

/* Snapshots lost registers and hung the console before this. */
#define FIRECRACKER_MIN "1.16.0"

static const struct vmm {
	const char *driver, *title, *program, *package, *version_label;
} vmms[] = {
	[DRIVER_QEMU] = { "qemu", "QEMU", "qemu-system-x86_64",
	    "qemu-system-x86", "QEMU emulator version " },
	[DRIVER_FIRECRACKER] = { "firecracker", "Firecracker", "firecracker",
	    "firecracker", "Firecracker v" },
};

static int
find_vmm(const struct vmm *vmm, const char *configured, char path[PATH_MAX],
    char *error)
{
	static const char *const folders[] = { "/usr/local/bin", "/usr/bin" };
	char usual[64];

	if (configured != NULL) {
		if (realpath(configured, path) != NULL)
			return (0);
		snprintf(error, CONFIG_ERROR_SIZE, "vmm.path: %s: %s",
		    configured, strerror(errno));
		return (-1);
	}
	for (size_t i = 0; i < nitems(folders); i++) {
		snprintf(
		    usual, sizeof(usual), "%s/%s", folders[i], vmm->program);
		if (realpath(usual, path) != NULL)
			return (0);
	}
	snprintf(error, CONFIG_ERROR_SIZE,
	    "found no VMM; install %s or set vmm.path", vmm->package);
	return (-1);
}

static _Noreturn void
exec_version(const char *vmm, int out)
{
	char *argv[] = { (char *)vmm, "--version", NULL };
	int program = open(vmm, O_PATH | O_CLOEXEC);

	alarm(VERSION_WAIT);
	if (dup2(out, STDOUT_FILENO) != -1 &&
	    (geteuid() != 0 ||
		(setgroups(0, NULL) == 0 && setgid(NOBODY) == 0 &&
		    setuid(NOBODY) == 0)))
		fexecve(program, argv, (char *[]){ NULL });
	_exit(1);
}

static int
ask_version(const char *vmm, const char *label, char version[HOST_TEXT_SIZE])
{
	char text[256] = "", *p;
	int fds[2];
	pid_t pid;

	if (pipe2(fds, O_CLOEXEC) == -1)
		return (-1);
	if ((pid = fork()) == 0)
		exec_version(vmm, fds[1]);
	close(fds[1]);
	while (pid != -1 && waitpid(pid, NULL, 0) == -1 && errno == EINTR)
		continue;
	p = read(fds[0], text, sizeof(text) - 1) > 0 ? strstr(text, label) :
						       NULL;
	close(fds[0]);
	if (p == NULL)
		return (-1);
	p += strlen(label);
	text_escape(version, HOST_TEXT_SIZE, p, strcspn(p, " \n"), 0);
	return (0);
}

/* What is wrong with that release, or NULL. */
static const char *
firecracker_flaw(const char *version)
{
	if (strverscmp(version, "1.14.4") < 0 || strcmp(version, "1.15.0") == 0)
		return ("is known to be unsafe: a guest can make it allocate "
			"without bound");
	if (strverscmp(version, FIRECRACKER_MIN) < 0)
		return ("does not restore snapshots reliably");
	return (NULL);
}

static int
examine_vmm(const struct config *config, struct platform *host,
    struct vmmd_setup *setup, char *error)
{
	const struct vmm *vmm;
	const char *flaw;

	setup->driver = config->vmm.driver == DRIVER_AUTO ? DRIVER_QEMU :
							    config->vmm.driver;
	vmm = &vmms[setup->driver];
	strlcpy(setup->kernel_options, config->vmm.kernel_options,
	    sizeof(setup->kernel_options));
	strlcpy(host->driver, vmm->driver, sizeof(host->driver));
	if (find_vmm(vmm, config->vmm.path, setup->vmm, error) == -1)
		return (-1);
	if (ask_version(setup->vmm, vmm->version_label, host->version) == -1) {
		snprintf(error, CONFIG_ERROR_SIZE,
		    "%.512s: is not a %s that any user can run", setup->vmm,
		    vmm->title);
		return (-1);
	}
	if (setup->driver == DRIVER_FIRECRACKER &&
	    (flaw = firecracker_flaw(host->version)) != NULL) {
		snprintf(error, CONFIG_ERROR_SIZE,
		    "%.512s: Firecracker %.32s %s; install " FIRECRACKER_MIN
		    " or later",
		    setup->vmm, host->version, flaw);
		return (-1);
	}
	return (0);
}

/* Under KVM a snapshot holds this CPU's features, and always its clock rate. */
static void
describe_cpu(char cpu[HOST_TEXT_SIZE])
{
	unsigned int brand[13] = { 0 }, *r = brand, model = 0, other;

	for (unsigned int leaf = 0x80000002; leaf <= 0x80000004; leaf++, r += 4)
		__get_cpuid(leaf, &r[0], &r[1], &r[2], &r[3]);
	__get_cpuid(1, &model, &other, &other, &other);
	snprintf(cpu, HOST_TEXT_SIZE, "%.48s (%x)", (char *)brand, model);
}

static void
find_libexec(char libexec[PATH_MAX])
{
	static char *found;
	char self[PATH_MAX];

	/* Only once: after an upgrade the link names a deleted file. */
	if (found == NULL) {
		if (realpath("/proc/self/exe", self) == NULL)
			fatal("/proc/self/exe");
		found = xasprintf("%s/libexec/spaced", dirname(dirname(self)));
	}
	strlcpy(libexec, found, PATH_MAX);
}

int
host_can_clone(int folder)
{
	int from = openat(folder, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	int to = openat(folder, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	int can = ioctl(to, FICLONE, from) == 0;

	fd_close(&from);
	fd_close(&to);
	return (can);
}

int
host_examine(const struct config *config, struct platform *host,
    struct vmmd_setup *setup, char error[CONFIG_ERROR_SIZE])
{
	struct utsname names;
	cpu_set_t cpus;

	if (examine_vmm(config, host, setup, error) == -1)
		return (-1);
	find_libexec(setup->libexec);

	host->has_kvm = access("/dev/kvm", F_OK) == 0;
	if (config->vmm.accel == ACCEL_KVM && !host->has_kvm) {
		snprintf(error, CONFIG_ERROR_SIZE,
		    "%s, but there is no /dev/kvm; load kvm_intel or kvm_amd",
		    setup->driver == DRIVER_FIRECRACKER ?
			"firecracker needs KVM" :
			"vmm.accel is kvm");
		return (-1);
	}
	uname(&names);
	text_escape(host->node, sizeof(host->node), names.nodename,
	    strlen(names.nodename), 0);
	if (config->cluster.node != NULL)
		strlcpy(host->node, config->cluster.node, sizeof(host->node));
	strlcpy(host->kernel, names.release, sizeof(host->kernel));
	describe_cpu(host->cpu);
	host->cpus = sched_getaffinity(0, sizeof(cpus), &cpus) == 0 ?
	    CPU_COUNT(&cpus) :
	    CPU_SETSIZE;
	return (0);
}
