/* Building a VMM's jail, with vmmd's privileges.  The engine is not trusted. */

#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "proto/machine.h"
#include "jail.h"

#define MOUNT_POINT "empty"

static const struct {
	uint64_t mount, access;
} uses[] = {
	[JAIL_READ] = { MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOEXEC, FILES_READ },
	[JAIL_WRITE] = { MOUNT_ATTR_NOEXEC, FILES_READ | FILES_WRITE },
	[JAIL_RUN] = { MOUNT_ATTR_RDONLY,
	    FILES_READ | LANDLOCK_ACCESS_FS_EXECUTE },
};

void
jail_begin(struct jail *jail)
{
	*jail = (struct jail){ 0 };
	umask(0);
	if (unshare(CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS) == -1 ||
	    mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == -1 ||
	    mount("jail", MOUNT_POINT, "tmpfs", MS_NOSUID | MS_NOEXEC,
		"mode=755,size=64k") == -1 ||
	    (jail->root = open(MOUNT_POINT, O_PATH | O_CLOEXEC)) == -1)
		fatal("cannot make a jail");
}

static void
make_entry(struct jail *jail, const char *path, mode_t mode, dev_t dev, int use)
{
	char *copy = xstrdup(path);

	for (char *p = copy; (p = strchr(p + 1, '/')) != NULL; *p = '/') {
		*p = '\0';
		mkdirat(jail->root, copy + 1, 0755);
	}
	if ((S_ISDIR(mode) ? mkdirat(jail->root, path + 1, 0755) :
			     mknodat(jail->root, path + 1, mode, dev)) == -1 &&
	    errno != EEXIST)
		fatal("jail: %s", path);
	if (jail->nrules == JAIL_ENTRIES_MAX)
		fatalx("jail: too many files");
	jail->rules[jail->nrules++] = (struct file_rule){ copy,
		uses[use].access &
		    (S_ISDIR(mode) ? ~0ULL : ~LANDLOCK_ACCESS_FS_READ_DIR) };
}

static void
attach(struct jail *jail, const char *path, int mount, mode_t type, int use)
{
	struct mount_attr attr = { uses[use].mount | MOUNT_ATTR_NOSUID |
		MOUNT_ATTR_NODEV };

	make_entry(jail, path, type, 0, use);
	if (mount_setattr(mount, "", AT_EMPTY_PATH, &attr, sizeof(attr)) ==
		-1 ||
	    move_mount(
		mount, "", jail->root, path + 1, MOVE_MOUNT_F_EMPTY_PATH) == -1)
		fatal("jail: cannot mount %s", path);
	close(mount);
}

static void
bind_in(struct jail *jail, const char *path, int fd, int folder_ok, int use)
{
	struct stat st;
	int tree;

	if (fd == -1 || fstat(fd, &st) == -1 ||
	    (tree = open_tree(fd, "",
		 OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH)) == -1)
		fatal("jail: %s", path);
	if (S_ISDIR(st.st_mode) && !folder_ok)
		fatalx("jail: %s: is a folder", path);
	attach(jail, path, tree, S_ISDIR(st.st_mode) ? S_IFDIR : S_IFREG, use);
	close(fd);
}

void
jail_add_mount(
    struct jail *jail, const char *path, int mount, enum jail_use use)
{
	attach(jail, path, mount, S_IFREG, use);
}

void
jail_add_file(
    struct jail *jail, const char *path, const char *file, enum jail_use use)
{
	bind_in(jail, path, open_beneath(AT_FDCWD, file, O_PATH, 0), 0, use);
}

void
jail_add_pin(struct jail *jail, const char *path, uint64_t pin)
{
	jail_add_file(
	    jail, path, xasprintf("engine/pins/" PIN_FORMAT, pin), JAIL_READ);
}

void
jail_add_host(struct jail *jail, const char *path, enum jail_use use)
{
	int fd;

	if ((fd = open(path, O_PATH | O_CLOEXEC)) != -1 || errno != ENOENT)
		bind_in(jail, path, fd, 1, use);
}

void
jail_add_device(struct jail *jail, const char *path, dev_t dev)
{
	make_entry(jail, path, S_IFCHR | 0666, dev, JAIL_WRITE);
}

void
jail_enter(struct jail *jail, uid_t uid)
{
	struct mount_attr attr = { MOUNT_ATTR_RDONLY };

	/* The old root lands on top of the new, and is taken off. */
	if (mount_setattr(jail->root, "", AT_EMPTY_PATH, &attr, sizeof(attr)) ==
		-1 ||
	    fchdir(jail->root) == -1 ||
	    syscall(SYS_pivot_root, ".", ".") == -1 ||
	    umount2(".", MNT_DETACH) == -1 || chdir("/") == -1)
		fatal("cannot enter the jail");
	fd_close(&jail->root);
	confine_user(uid, 0, 0);
	confine_files(jail->rules);
}
