/* Finding a VMM's program.  Root runs it as nobody, for its version. */

#include <sys/wait.h>
#include <linux/magic.h>

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "base/util.h"
#include "config/vmm.h"

#define NOBODY	     65534
#define VERSION_WAIT 10 /* seconds */
#define PAGE	     4096

/* A folder that every process has, and that holds no library. */
#define BARE_ROOT "/proc/self/fdinfo"

/* Red Hat builds its QEMU under this name, and without microvm. */
#define QEMU_KVM "/usr/libexec/qemu-kvm"
#define NO_MICROVM \
	"has no microvm machine; install Firecracker, or a QEMU that has it"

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

const char *
vmm_name(enum vmm_driver driver)
{
	return (vmms[driver].driver);
}

int
vmm_find(enum vmm_driver driver, const char *configured, char path[PATH_MAX],
    char error[CONFIG_ERROR_SIZE])
{
	const struct vmm *vmm = &vmms[driver];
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
	if (driver == DRIVER_QEMU && access(QEMU_KVM, F_OK) == 0)
		snprintf(error, CONFIG_ERROR_SIZE,
		    "found no VMM: Red Hat's qemu-kvm " NO_MICROVM);
	else
		snprintf(error, CONFIG_ERROR_SIZE,
		    "found no VMM; install %s, or set vmm.path or vmm.driver",
		    vmm->package);
	return (-1);
}

static _Noreturn void
exec_question(char *const argv[], const char *root, int out)
{
	int program = open(argv[0], O_PATH | O_CLOEXEC);

	alarm(VERSION_WAIT);
	if (dup2(out, STDOUT_FILENO) != -1 &&
	    (geteuid() != 0 ||
		(chroot(root) == 0 && setgroups(0, NULL) == 0 &&
		    setgid(NOBODY) == 0 && setuid(NOBODY) == 0)))
		fexecve(program, argv, (char *[]){ NULL });
	_exit(1);
}

/* Run argv, and return the place of label in what it printed, or NULL. */
static const char *
ask(char *const argv[], const char *root, const char *label, char text[PAGE])
{
	int fds[2];
	ssize_t n;
	pid_t pid;

	if (pipe2(fds, O_CLOEXEC) == -1)
		return (NULL);
	if ((pid = fork()) == 0)
		exec_question(argv, root, fds[1]);
	close(fds[1]);
	while (pid != -1 && waitpid(pid, NULL, 0) == -1 && errno == EINTR)
		continue;
	n = read(fds[0], text, PAGE - 1);
	close(fds[0]);
	text[n > 0 ? n : 0] = '\0';
	return (strstr(text, label));
}

static int
ask_version(const char *vmm, const char *root, const char *label, char *version,
    size_t size)
{
	char *argv[] = { (char *)vmm, "--version", NULL }, text[PAGE];
	const char *p;

	if ((p = ask(argv, root, label, text)) == NULL)
		return (-1);
	p += strlen(label);
	text_escape(version, size, p, strcspn(p, " \n"), 0);
	return (0);
}

/* Asking delays every start, so only a program of Red Hat's name is asked. */
static int
lacks_microvm(const char *qemu)
{
	char *argv[] = { (char *)qemu, "-machine", "help", NULL }, text[PAGE];

	return (strcmp(basename(qemu), basename(QEMU_KVM)) == 0 &&
	    ask(argv, "/", "\nmicrovm ", text) == NULL);
}

int
vmm_is_static(enum vmm_driver driver, const char *path)
{
	char version[64];

	return (ask_version(path, BARE_ROOT, vmms[driver].version_label,
		    version, sizeof(version)) == 0);
}

int
vmm_has_exact_holes(const struct statfs *fs)
{
	return (fs->f_bsize <= PAGE &&
	    (fs->f_type == EXT4_SUPER_MAGIC || fs->f_type == XFS_SUPER_MAGIC ||
		fs->f_type == BTRFS_SUPER_MAGIC));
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

int
vmm_check(enum vmm_driver driver, const char *path, char *version, size_t size,
    char error[CONFIG_ERROR_SIZE])
{
	const char *flaw;

	if (ask_version(path, "/", vmms[driver].version_label, version, size) ==
	    -1) {
		snprintf(error, CONFIG_ERROR_SIZE,
		    "%.512s: is not a %s that any user can run", path,
		    vmms[driver].title);
		return (-1);
	}
	if (driver == DRIVER_QEMU && lacks_microvm(path)) {
		snprintf(error, CONFIG_ERROR_SIZE, "%.512s: " NO_MICROVM, path);
		return (-1);
	}
	if (driver == DRIVER_FIRECRACKER &&
	    (flaw = firecracker_flaw(version)) != NULL) {
		snprintf(error, CONFIG_ERROR_SIZE,
		    "%.512s: Firecracker %.32s %s; install " FIRECRACKER_MIN
		    " or later",
		    path, version, flaw);
		return (-1);
	}
	return (0);
}
