/*
 * Root: choosing the VMM.  Saved memory loads only in the VMM that saved it, so
 * a state folder keeps the one that it has, whatever is installed later.
 */

#include <sys/vfs.h>

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/util.h"
#include "config/vmm.h"
#include "driver.h"

/* An empty file in a state folder that uses Firecracker. */
#define MARK "firecracker"

/* DRIVER_AUTO for a new folder. */
static enum vmm_driver
recall(const char *state_dir)
{
	enum vmm_driver driver = DRIVER_AUTO;
	int dir;

	if ((dir = open(state_dir, O_PATH | O_CLOEXEC)) == -1)
		return (DRIVER_AUTO);
	if (faccessat(dir, MARK, F_OK, 0) == 0)
		driver = DRIVER_FIRECRACKER;
	else if (faccessat(dir, "engine/state.db", F_OK, 0) == 0)
		driver = DRIVER_QEMU;
	close(dir);
	return (driver);
}

/* The folder may not exist yet, and will be on its nearest ancestor's. */
static int
suits_firecracker(const char *state_dir)
{
	char *copy = xstrdup(state_dir), *path = copy;
	struct statfs fs;
	int rv;

	while ((rv = statfs(path, &fs)) == -1 && errno == ENOENT)
		path = dirname(path);
	free(copy);
	return (rv == 0 && vmm_has_exact_holes(&fs));
}

static int
can_firecracker_work(const struct config *config)
{
	char path[PATH_MAX], version[64], error[CONFIG_ERROR_SIZE];

	return (access("/dev/kvm", F_OK) == 0 &&
	    vmm_find(DRIVER_FIRECRACKER, NULL, path, error) == 0 &&
	    vmm_check(DRIVER_FIRECRACKER, path, version, sizeof(version),
		error) == 0 &&
	    vmm_is_static(DRIVER_FIRECRACKER, path) &&
	    suits_firecracker(config->state_dir));
}

enum vmm_driver
driver_choose(const struct config *config)
{
	enum vmm_driver driver = config->vmm.driver;

	if (driver != DRIVER_AUTO)
		return (driver);

	/* A path that names Firecracker has set the driver already. */
	if (config->vmm.path != NULL || config->vmm.accel == ACCEL_EMULATE)
		return (DRIVER_QEMU);
	if ((driver = recall(config->state_dir)) != DRIVER_AUTO)
		return (driver);
	return (
	    can_firecracker_work(config) ? DRIVER_FIRECRACKER : DRIVER_QEMU);
}

void
driver_remember(int state_dir, enum vmm_driver driver)
{
	int fd;

	if (driver == DRIVER_FIRECRACKER) {
		if ((fd = open_beneath(
			 state_dir, MARK, O_WRONLY | O_CREAT, 0644)) == -1)
			fatal("state_dir: " MARK);
		close(fd);
	} else if (unlinkat(state_dir, MARK, 0) == -1 && errno != ENOENT)
		fatal("state_dir: " MARK);
	if (fsync(state_dir) == -1)
		fatal("state_dir");
}
