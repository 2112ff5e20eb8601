/*
 * From the initramfs to a usable root: modules and drives.  Runs as the guest's
 * root, and expects nothing of the image.
 */

#include <sys/klog.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <linux/magic.h>

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <dirent.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

#include "base/util.h"
#include "proto/agent.h"
#include "boot.h"
#include "image.h"
#include "stock.h"
#include "toolbox.h"
#include "varlib.h"
#include "volume.h"

#define DRIVES_MAX	  26
#define SUPERBLOCK_OFFSET 1024
#define KLOG_READ_ALL	  3
#define KLOG_SIZE	  (256 * 1024)
#define EXT4_HAS_ERRORS	  0x2
#define UPPER_BLOCK	  4096

/* Less than this may be a last group of blocks that is too small to use. */
#define GROWTH_MIN (8 * MIB)

/* Left to draw its own, mke2fs would wait seconds for randomness. */
#define UPPER_UUID "73706163-6564-4000-8000-000000000001"
#define UPPER_FEATURES                                                 \
	"none,has_journal,ext_attr,dir_index,filetype,extent,flex_bg," \
	"sparse_super,sparse_super2,large_file,huge_file,uninit_bg,"   \
	"dir_nlink,extra_isize"
#define UPPER_OPTIONS                                                   \
	"nodiscard,lazy_itable_init,lazy_journal_init,num_backup_sb=0," \
	"packed_meta_blocks,hash_seed=" UPPER_UUID

/* The start of ext4's. */
struct superblock {
	uint32_t inodes, blocks, unread[12];
	uint16_t magic, state;
};

int
boot_check(int rv, const char *fmt, ...)
{
	int saved_errno = errno;
	char what[256];
	va_list ap;

	if (rv != -1)
		return (rv);
	va_start(ap, fmt);
	vsnprintf(what, sizeof(what), fmt, ap);
	va_end(ap);
	errno = saved_errno;
	log_warn("cannot %s", what);
	tcdrain(STDERR_FILENO);
	reboot(RB_AUTOBOOT);
	fatal("cannot reboot");
}

char *
boot_drive(char path[BOOT_DRIVE_SIZE], unsigned int drive)
{
	snprintf(path, BOOT_DRIVE_SIZE, "/dev/vd%c", 'a' + drive);
	return (path);
}

int
boot_make_folders(const char *path)
{
	char *copy = xstrdup(path);

	/* Only the last failure matters. */
	for (char *p = copy; *p != '\0' && (p = strchr(p + 1, '/')) != NULL;) {
		*p = '\0';
		mkdir(copy, 0755);
		*p = '/';
	}
	free(copy);
	return (mkdir(path, 0755) == -1 && errno != EEXIST ? -1 : 0);
}

int
boot_mount(const char *source, const char *path, const char *type,
    unsigned long flags, const char *options)
{
	if (boot_make_folders(path) == -1)
		return (-1);
	return (mount(source, path, type, flags, options));
}

int
boot_take_tree(const char *path)
{
	return (open_tree(AT_FDCWD, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC));
}

int
boot_put_tree(int tree, const char *path)
{
	int rv = tree == -1 ? -1 : boot_make_folders(path);

	if (rv == 0)
		rv = move_mount(tree, "", AT_FDCWD, path,
		    MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_SYMLINKS);
	fd_close(&tree);
	return (rv);
}

/* Their names sort in the order of loading. */
static void
load_modules(void)
{
	struct dirent **names;
	int fd, n;

	boot_check(chdir("/modules"), "find the modules");
	n = boot_check(scandir(".", &names, NULL, alphasort), "list modules");
	for (int i = 0; i < n; i++) {
		const char *name = names[i]->d_name;

		if (name[0] != '.') {
			fd = boot_check(
			    open(name, O_RDONLY | O_CLOEXEC), "open %s", name);
			boot_check(syscall(SYS_finit_module, fd, "", 0),
			    "load %s", name);
			close(fd);
		}
		free(names[i]);
	}
	free(names);
}

int
boot_run(char *const argv[], char *const envp[])
{
	int status;
	pid_t pid;

	if ((errno = posix_spawn(&pid, argv[0], NULL, NULL, argv, envp)) != 0 ||
	    waitpid(pid, &status, 0) == -1)
		return (-1);
	errno = EIO;
	return (status == 0 ? 0 : -1);
}

/*
 * The host copies every block that is written here for each cell, so there are
 * no spare superblocks and nothing is zeroed.  The journal is what lets a
 * snapshot's drive boot without its memory.
 */
static int
format_upper(char *drive, off_t size)
{
	char *journal = size < (off_t)(256 * MIB) ? "size=4" : "size=16";
	char *features = UPPER_FEATURES, *options = UPPER_OPTIONS;
	char *argv[] = { "/sbin/mke2fs", "-qF", "-b4096", "-I256", "-i8192",
		"-m0", "-G256", "-U", UPPER_UUID, "-J", journal, "-O", features,
		"-E", options, "-d", varlib_seed(size), drive, NULL };

	return (boot_run(argv, (char *[]){ NULL }));
}

/* Returns the size of the drive. */
static off_t
read_superblock(const char *drive, struct superblock *super)
{
	int fd = boot_check(
	    open(drive, O_RDONLY | O_CLOEXEC), "open %s", drive);
	off_t size = lseek(fd, 0, SEEK_END);

	boot_check(pread(fd, super, sizeof(*super), SUPERBLOCK_OFFSET),
	    "read %s", drive);
	close(fd);
	return (size);
}

static void
mount_disk(const char *drive)
{
	boot_check(boot_mount(drive, BOOT_DISK, "ext4", MS_NOATIME,
		       "discard,noinit_itable,no_prefetch_block_bitmaps"),
	    "mount the disk");
}

/*
 * The kernel cannot grow a mounted file system that has sparse_super2.  It is
 * mounted first all the same, since that replays its journal.
 */
static int
grow_upper(char *drive)
{
	struct superblock super = { 0 };
	char *argv[] = { "/sbin/resize2fs", "-f", drive, NULL };
	char *envp[] = { "EXT2FS_NO_MTAB_OK=1",
		"RESIZE2FS_FORCE_LAZY_ITABLE_INIT=1", NULL };

	mount_disk(drive);
	if (umount(BOOT_DISK) == -1)
		return (-1);
	read_superblock(drive, &super);
	errno = EUCLEAN;
	return (super.state & EXT4_HAS_ERRORS ? -1 : boot_run(argv, envp));
}

static void
mount_upper(void)
{
	struct superblock super = { 0 };
	char drive[BOOT_DRIVE_SIZE];
	off_t size;

	boot_drive(drive, DRIVE_UPPER);
	size = read_superblock(drive, &super);
	if (super.magic != EXT4_SUPER_MAGIC)
		boot_check(format_upper(drive, size), "format the disk");
	else if ((uint64_t)super.blocks * UPPER_BLOCK + GROWTH_MIN <=
	    (uint64_t)size)
		boot_check(grow_upper(drive), "grow the disk");
	mount_disk(drive);
	boot_check(
	    boot_make_folders(BOOT_DISK "/upper"), "make the upper layer");
	boot_check(
	    boot_make_folders(BOOT_DISK "/work"), "make the upper layer");
}

static int
remove_entry(const char *path, const struct stat *st UNUSED, int type UNUSED,
    struct FTW *ftw UNUSED)
{
	(void)remove(path);
	return (0);
}

int
boot_mount_overlay(
    const char *path, const char *image, const char *disk, unsigned long flags)
{
	char *options = xasprintf("lowerdir=%s,upperdir=%s/upper,"
				  "workdir=%s/work,redirect_dir=on,xino=on",
	    image, disk, disk);
	int rv = boot_mount("overlay", path, "overlay", flags, options);

	free(options);
	return (rv);
}

static void
enter_root(void)
{
	char image[BOOT_DRIVE_SIZE];

	boot_drive(image, DRIVE_IMAGE);
	boot_check(boot_mount(image, BOOT_IMAGE, "erofs", MS_RDONLY, NULL),
	    "mount the image");
	/* From beneath the overlay, where the workload cannot spoil them. */
	boot_check(
	    image_load(BOOT_IMAGE IMAGE_FILE), "read the image's " IMAGE_FILE);
	mount_upper();
	volumes_format();
	boot_check(
	    boot_mount_overlay("/root", BOOT_IMAGE, BOOT_DISK, MS_NOATIME),
	    "mount the root");
	varlib_open();
	toolbox_open();

	/* The initramfs cannot be unmounted, only emptied. */
	boot_check(chdir("/root"), "enter the root");
	umount2(BOOT_IMAGE, MNT_DETACH);
	umount2(BOOT_DISK, MNT_DETACH);
	umount2("/dev", MNT_DETACH);
	nftw("/", remove_entry, 8, FTW_DEPTH | FTW_MOUNT | FTW_PHYS);
	boot_check(mount(".", "/", NULL, MS_MOVE, NULL), "move the root");
	boot_check(chroot("."), "change the root");
}

/*
 * An emulated kernel measures its only timer as it boots, and gives it up if
 * the host stalls the VM just then.  Its first sleep would never end.
 */
static void
check_timer(void)
{
	static const char mark[] = "APIC frequency too slow";
	char *log = xcalloc(1, KLOG_SIZE);

	if (klogctl(KLOG_READ_ALL, log, KLOG_SIZE - 1) > 0 &&
	    strstr(log, mark) != NULL) {
		log_warnx("the kernel %s, since the host was too busy",
		    AGENT_NO_TIMER);
		for (;;)
			pause();
	}
	free(log);
}

void
boot_drives(void)
{
	check_timer();
	umask(022);
	load_modules();
	boot_check(
	    boot_mount("devtmpfs", "/dev", "devtmpfs", 0, NULL), "mount /dev");
}

void
boot(void)
{
	enter_root();
	varlib_attach();
	stock_set_up();
	toolbox_attach();
	/* As under systemd, so that containers can share their mounts. */
	mount(NULL, "/", NULL, MS_REC | MS_SHARED, NULL);
}

int
boot_mount_volume(unsigned int index, const char *path)
{
	char drive[BOOT_DRIVE_SIZE];

	if (index >= DRIVES_MAX - DRIVE_FIRST_VOLUME || path[0] != '/') {
		errno = EINVAL;
		return (-1);
	}
	boot_drive(drive, DRIVE_FIRST_VOLUME + index);
	if (access(drive, F_OK) == -1)
		return (-1);
	return (boot_mount(drive, path, "erofs", MS_RDONLY | MS_NODEV, NULL));
}
