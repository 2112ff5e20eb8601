/*
 * Volumes' disks.  The guest can write to all of them, even to one that it
 * mounts read-only: that is a private copy, and its journal may need replaying.
 */

#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/sparse.h"
#include "base/util.h"
#include "proto/agent.h"
#include "boot.h"
#include "etc.h"
#include "volume.h"

#define INDEX_LIMIT (26 - DRIVE_FIRST_VOLUME)
#define OPTIONS	    "discard,noinit_itable,no_prefetch_block_bitmaps"

/* Left to draw its own, mke2fs would wait seconds for randomness. */
#define UUID "73706163-6564-4000-8000-000000000002"
#define FEATURES                                                       \
	"none,has_journal,ext_attr,dir_index,filetype,extent,flex_bg," \
	"sparse_super,large_file,huge_file,uninit_bg,dir_nlink,extra_isize"
#define LAYOUT "nodiscard,lazy_itable_init,lazy_journal_init,hash_seed=" UUID

static char *
path_of(char drive[BOOT_DRIVE_SIZE], unsigned int index)
{
	return (boot_drive(drive, DRIVE_FIRST_VOLUME + index));
}

/*
 * mke2fs writes the first block last.  A disk with anything at all there is
 * somebody's data, even if it does not mount.
 */
static int
is_blank(int fd)
{
	char first[4096];

	return (pread(fd, first, sizeof(first), 0) == sizeof(first) &&
	    sparse_is_zero(first, sizeof(first)));
}

/* Unlike the root's disk it has spare superblocks, since it lives long. */
static int
format(char *drive, off_t size)
{
	char *journal = size < (off_t)(256 * MIB) ? "size=4" : "size=16";
	char *features = FEATURES, *layout = LAYOUT;
	char *argv[] = { "/sbin/mke2fs", "-qF", "-b4096", "-I256", "-i8192",
		"-m0", "-U", UUID, "-J", journal, "-O", features, "-E", layout,
		drive, NULL };

	return (boot_run(argv, (char *[]){ NULL }));
}

int
volume_format(char *drive)
{
	int fd = open(drive, O_RDONLY | O_CLOEXEC);
	off_t size;

	if (fd == -1)
		return (-1);
	size = is_blank(fd) ? lseek(fd, 0, SEEK_END) : 0;
	close(fd);
	return (size <= 0 ? 0 : format(drive, size) == -1 ? -1 : 1);
}

void
volumes_format(void)
{
	char drive[BOOT_DRIVE_SIZE];

	for (unsigned int i = 0;
	     i < INDEX_LIMIT && access(path_of(drive, i), F_OK) == 0; i++)
		boot_check(volume_format(drive), "format a volume");
}

/* Whether the folder is as mke2fs left it. */
static int
is_fresh(DIR *dir)
{
	const struct dirent *e;
	int has_lost_and_found = 0;

	while ((e = readdir(dir)) != NULL)
		if (strcmp(e->d_name, "lost+found") == 0)
			has_lost_and_found = 1;
		else if (strcmp(e->d_name, ".") != 0 &&
		    strcmp(e->d_name, "..") != 0)
			return (0);
	return (has_lost_and_found);
}

/* It stays root's if there is no such user. */
static void
give_to(int root, const char *user)
{
	char *passwd = etc_read("/etc/passwd"), *group = etc_read("/etc/group");
	struct account account;

	if (passwd != NULL && group != NULL &&
	    etc_find_account(&account, user, passwd, group) == ACCOUNT_FOUND &&
	    fchown(root, account.uid, account.gid) == -1)
		log_warn("cannot give a volume to its user");
	free(passwd);
	free(group);
}

/*
 * Let anyone write to a fresh volume, and leave it empty, as git clone and
 * initdb want it.  lost+found goes last, since it shows that this is to be
 * done.
 */
int
volume_open_up(const char *path, const char *user)
{
	DIR *dir = opendir(path);
	int rv = 0;

	if (dir == NULL)
		return (-1);
	if (is_fresh(dir)) {
		if (user != NULL && *user != '\0')
			give_to(dirfd(dir), user);
		if ((rv = fchmod(dirfd(dir), 01777)) == 0)
			unlinkat(dirfd(dir), "lost+found", AT_REMOVEDIR);
	}
	closedir(dir);
	return (rv);
}

/* A remount for writing then fails, where it would lose its writes unseen. */
static int
make_read_only(const char *drive, const char *path)
{
	int fd, rv;

	if (mount(NULL, path, NULL, MS_REMOUNT | MS_RDONLY | MS_NOATIME,
		NULL) == -1 ||
	    (fd = open(drive, O_RDONLY | O_CLOEXEC)) == -1)
		return (-1);
	rv = ioctl(fd, BLKROSET, &(int){ 1 });
	close(fd);
	return (rv);
}

void
volume_mount(struct conn *conn, const struct attrs *request)
{
	uint64_t index = attrs_number(request, A_INDEX, UINT64_MAX);
	const char *path = attrs_string(request, A_PATH);
	char drive[BOOT_DRIVE_SIZE];

	if (path == NULL || index >= INDEX_LIMIT)
		conn_error(conn, EINVAL, "a mount needs an index and a path");
	else if (boot_make_folders(path) == -1 ||
	    mount(path_of(drive, index), path, "ext4", MS_NOATIME, OPTIONS) ==
		-1 ||
	    volume_open_up(path, attrs_string(request, A_USER)) == -1 ||
	    (attrs_number(request, A_READ_ONLY, 0) &&
		make_read_only(drive, path) == -1))
		conn_error(conn, errno, "%s: %s", path, strerror(errno));
	else
		conn_ok(conn);
}
