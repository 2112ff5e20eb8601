/* An inspector's mounts.  Runs as the guest's root. */

#include <sys/mount.h>
#include <sys/param.h>
#include <sys/stat.h>

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "proto/agent.h"
#include "../boot.h"
#include "../image.h"
#include "../varlib.h"
#include "../volume.h"
#include "compare.h"
#include "disks.h"
#include "ext4.h"

#define VIEW		"/view"
#define VOLUMES_AT_MOST 8

/*
 * ext4 passes over a folder's corrupt block without an error.  With this, the
 * VM ends instead, and its last words are the reason that the client gets.
 */
#define OPTIONS "errors=panic,noinit_itable,no_prefetch_block_bitmaps"

#define FLAGS (MS_INERT | MS_NOATIME)

/* The same disk in two snapshots. */
struct pair {
	char drives[2][BOOT_DRIVE_SIZE];
	char *paths[2];
	struct unchanged *unchanged;
};

/* As a boot would, this formats a volume that is blank. */
static int
mount_volume(char *drive, const char *path, const char *options)
{
	if (volume_format(drive) == -1 ||
	    boot_mount(drive, path, "ext4", FLAGS, options) == -1)
		return (-1);
	return (volume_open_up(path, NULL));
}

static int
enter(const char *path)
{
	return (chroot(path) == -1 ? -1 : chdir("/"));
}

const char *
disks_mount_volume(const struct attrs *request UNUSED)
{
	char drive[BOOT_DRIVE_SIZE];

	if (mount_volume(boot_drive(drive, DRIVE_FIRST_VOLUME), VIEW,
		"discard," OPTIONS) == -1 ||
	    enter(VIEW) == -1)
		return ("it");
	return (NULL);
}

static int
mount_image(unsigned int number, const char *path)
{
	char drive[BOOT_DRIVE_SIZE];

	return (boot_mount(
	    boot_drive(drive, number), path, "erofs", FLAGS | MS_RDONLY, NULL));
}

const char *
disks_mount_snapshot(const struct attrs *request)
{
	int trees[VOLUMES_AT_MOST];
	char drive[BOOT_DRIVE_SIZE];
	size_t count = 0, i = 0;

	if (mount_image(DRIVE_IMAGE, BOOT_IMAGE) == -1 ||
	    image_load(BOOT_IMAGE IMAGE_FILE) == -1)
		return ("its image");
	if (boot_mount(boot_drive(drive, DRIVE_FIRST_VOLUME), BOOT_DISK, "ext4",
		FLAGS, OPTIONS) == -1 ||
	    boot_mount_overlay(VIEW, BOOT_IMAGE, BOOT_DISK, FLAGS) == -1)
		return ("it");
	varlib_open();
	for (; count < MIN(attrs_count(request, A_PATH), nitems(trees));
	     count++)
		if (mount_volume(
			boot_drive(drive, DRIVE_FIRST_VOLUME + 1 + count),
			"/volume", OPTIONS) == -1 ||
		    (trees[count] = boot_take_tree("/volume")) == -1)
			return ("one of its volumes");
	if (enter(VIEW) == -1)
		return ("it");
	varlib_attach();
	ATTR_FOREACH(a, request, A_PATH)
		if (i < count && boot_put_tree(trees[i++], a.value) == -1)
			return ("one of its volumes");
	return (NULL);
}

static int
list_replayed(const char *drive, struct ranges *blocks)
{
	int fd = open(drive, O_RDONLY | O_DIRECT | O_CLOEXEC), rv;
	struct ext4 fs;

	if ((rv = ext4_open(&fs, fd)) == 0)
		rv = ext4_list_replayed(&fs, blocks);
	ext4_close(&fs);
	fd_close(&fd);
	return (rv);
}

/*
 * A read-only mount replays the journal and leaves it empty, so the devices can
 * then be read past the kernel.  A blank volume has no journal to list.
 */
static int
mount_pair(struct pair *p, unsigned int first, const struct attr *blocks,
    int is_volume)
{
	int is_bounded = 1, fds[2];
	struct ranges differing = { 0 };
	struct range r;

	for (size_t at = 0; at + sizeof(r) <= blocks->len; at += sizeof(r)) {
		memcpy(&r, (const char *)blocks->value + at, sizeof(r));
		ranges_add(&differing, r.first, r.end);
	}
	for (int side = 0; side < 2; side++) {
		boot_drive(p->drives[side], first + side);
		p->paths[side] = xasprintf("/disks/%u", first + side);
		is_bounded &= list_replayed(p->drives[side], &differing) == 0;
		if ((is_volume && volume_format(p->drives[side]) == -1) ||
		    boot_mount(p->drives[side], p->paths[side], "ext4",
			FLAGS | MS_RDONLY, OPTIONS) == -1)
			return (-1);
		fds[side] = open(
		    p->drives[side], O_RDONLY | O_DIRECT | O_CLOEXEC);
	}
	p->unchanged = is_bounded ? unchanged_find(fds, &differing) : NULL;
	ranges_free(&differing);
	for (int side = 0; side < 2; side++) {
		fd_close(&fds[side]);
		if (mount(NULL, p->paths[side], NULL, MS_REMOUNT | FLAGS,
			OPTIONS) == -1 ||
		    (is_volume && volume_open_up(p->paths[side], NULL) == -1))
			return (-1);
	}
	return (0);
}

/* A boot would follow a link here, and so use files that are not compared. */
static char *
find_folder(const char *disk, const char *name)
{
	char *path = xasprintf("%s/%s", disk, name);
	struct stat st;

	if (lstat(path, &st) == 0) {
		if (S_ISDIR(st.st_mode))
			return (path);
		errno = EUCLEAN;
	}
	free(path);
	return (NULL);
}

/* That folder of both disks, which has only plain files.  One may lack it. */
static int
add_plain(const struct pair *p, const char *name, struct tree tree)
{
	for (int side = 0; side < 2; side++)
		if ((tree.stored[side] = tree.shown[side] = find_folder(
			 p->paths[side], name)) == NULL &&
		    errno != ENOENT)
			return (-1);
	tree.unchanged = p->unchanged;
	tree.has_one_image = 1;
	compare_add(&tree);
	return (0);
}

static int
add_root(const struct pair *p, int has_one_image)
{
	struct tree tree = { "", .shown = { VIEW "0", VIEW "1" },
		.has_one_image = has_one_image, .unchanged = p->unchanged };

	for (int side = 0; side < 2; side++)
		if ((tree.stored[side] = find_folder(
			 p->paths[side], "upper")) == NULL ||
		    boot_mount_overlay(tree.shown[side],
			side == 0 && !has_one_image ? BOOT_IMAGE "0" :
						      BOOT_IMAGE,
			p->paths[side], FLAGS) == -1)
			return (-1);
	compare_add(&tree);
	return (0);
}

const char *
disks_mount_pair(const struct attrs *request)
{
	static const char *const compared[] = { "upper", "work", "lib", NULL };
	int has_one_image = attrs_number(request, A_INDEX, 0) == 0;
	unsigned int drive = DRIVE_FIRST_VOLUME + !has_one_image;
	struct attr blocks = { 0 };
	struct pair p;

	if (mount_image(DRIVE_IMAGE, BOOT_IMAGE) == -1 ||
	    (!has_one_image &&
		mount_image(DRIVE_FIRST_VOLUME, BOOT_IMAGE "0") == -1))
		return ("its image");
	if (!attrs_next(request, A_BLOCKS, &blocks) ||
	    mount_pair(&p, drive, &blocks, 0) == -1 ||
	    add_root(&p, has_one_image) == -1 ||
	    add_plain(&p, "lib", (struct tree){ "/var/lib" }) == -1 ||
	    add_plain(&p, ".",
		(struct tree){ "/.spaced-disk", .left_out = compared }) == -1)
		return ("it");
	ATTR_FOREACH(a, request, A_PATH)
		if (!attrs_next(request, A_BLOCKS, &blocks) ||
		    mount_pair(&p, drive += 2, &blocks, 1) == -1 ||
		    add_plain(&p, ".", (struct tree){ xstrdup(a.value) }) == -1)
			return ("one of its volumes");
	return (NULL);
}
