/* An inspector's mounts.  Runs as the guest's root. */

#include <sys/mount.h>
#include <sys/param.h>
#include <sys/stat.h>

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "proto/agent.h"
#include "../boot.h"
#include "../entry.h"
#include "../image.h"
#include "../varlib.h"
#include "../volume.h"
#include "compare.h"
#include "disks.h"
#include "ext4.h"
#include "places.h"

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
	int trees[VOLUMES_AT_MOST], fixed[VOLUMES_AT_MOST] = { 0 };
	char drive[BOOT_DRIVE_SIZE];
	unsigned int disk = DRIVE_FIRST_VOLUME + attrs_count(request, A_TARGET);
	size_t count = 0, i = 0;

	if (mount_image(DRIVE_IMAGE, BOOT_IMAGE) == -1 ||
	    image_load(BOOT_IMAGE IMAGE_FILE) == -1)
		return ("its image");
	if (boot_mount(boot_drive(drive, disk), BOOT_DISK, "ext4", FLAGS,
		OPTIONS) == -1 ||
	    boot_mount_overlay(VIEW, BOOT_IMAGE, BOOT_DISK, FLAGS) == -1)
		return ("it");
	varlib_open();
	for (unsigned int n = 0; DRIVE_FIRST_VOLUME + n < disk; n++)
		if (n == nitems(fixed) ||
		    mount_image(DRIVE_FIRST_VOLUME + n, "/volume") == -1 ||
		    (fixed[n] = boot_take_tree("/volume")) == -1)
			return ("one of its template's volumes");
	for (; count < MIN(attrs_count(request, A_PATH), nitems(trees));
	     count++)
		if (mount_volume(boot_drive(drive, disk + 1 + count), "/volume",
			OPTIONS) == -1 ||
		    (trees[count] = boot_take_tree("/volume")) == -1)
			return ("one of its volumes");
	if (enter(VIEW) == -1)
		return ("it");
	varlib_attach();
	ATTR_FOREACH(a, request, A_TARGET)
		if (boot_put_tree(fixed[i++], a.value) == -1)
			return ("one of its template's volumes");
	i = 0;
	ATTR_FOREACH(a, request, A_PATH)
		if (i < count && boot_put_tree(trees[i++], a.value) == -1)
			return ("one of its volumes");
	return (NULL);
}

/* Add the blocks that a mount could change.  The caller closes fs. */
static int
list_rewritten(struct ext4 *fs, int fd, struct ranges *blocks)
{
	if (ext4_open(fs, fd) == -1 || ext4_list_replayed(fs, blocks) == -1)
		return (-1);
	return (ext4_list_orphaned(fs, blocks));
}

/* The kernel keeps the geometry that it read before the journal's replay. */
static int
has_kept_geometry(const struct ext4 *before)
{
	struct ext4 after;
	int rv = ext4_open(&after, before->fd) == 0 &&
	    ext4_is_still(before, &after);

	ext4_close(&after);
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
	struct ext4 before;
	struct range r;

	for (size_t at = 0; at + sizeof(r) <= blocks->len; at += sizeof(r)) {
		memcpy(&r, (const char *)blocks->value + at, sizeof(r));
		ranges_add(&differing, r.first, r.end);
	}
	for (int side = 0; side < 2; side++) {
		boot_drive(p->drives[side], first + side);
		p->paths[side] = xasprintf("/disks/%u", first + side);
		fds[side] = open(
		    p->drives[side], O_RDONLY | O_DIRECT | O_CLOEXEC);
		is_bounded &= list_rewritten(&before, fds[side], &differing) ==
		    0;
		ext4_close(&before);
		if ((is_volume && volume_format(p->drives[side]) == -1) ||
		    boot_mount(p->drives[side], p->paths[side], "ext4",
			FLAGS | MS_RDONLY, OPTIONS) == -1)
			return (-1);
		is_bounded = is_bounded && has_kept_geometry(&before);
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

/* That folder of both disks.  Either may lack it. */
static int
find_folders(const struct pair *p, const char *name, const char *found[2])
{
	for (int side = 0; side < 2; side++)
		if ((found[side] = find_folder(p->paths[side], name)) == NULL &&
		    errno != ENOENT)
			return (-1);
	return (0);
}

/* Folders that have only plain files. */
static void
add_plain(const struct pair *p, const char *path, const char *const folders[2],
    const char *const *left_out)
{
	compare_add(&(struct tree){ path, { folders[0], folders[1] },
	    { folders[0], folders[1] }, 1, p->unchanged, left_out });
}

static int
is_link(const char *folder, const char *name)
{
	char *path = xasprintf("%s/%s", folder, name);
	struct stat st;
	int rv = lstat(path, &st) == 0 && S_ISLNK(st.st_mode);

	free(path);
	return (rv);
}

/* A boot mounts that folder of the overlay on the one of the disk's /lib. */
static void
add_unmoved(const char *varlib, const char *name)
{
	char *path = xasprintf("%s/%s", varlib, name);
	const char *const shown[2] = { xasprintf(VIEW "0%s", path),
		xasprintf(VIEW "1%s", path) };

	if (is_link(VIEW "0", path) || is_link(VIEW "1", path) ||
	    strcmp(places_add(path, shown), path) != 0)
		places_refuse(path, "has been moved by a link");
	free(path);
}

/* This follows varlib_attach(). */
static int
add_varlib(const struct pair *p)
{
	const char *lib[2], *unmoved[2], *path;
	struct dirent **names[2] = { NULL };
	int count[2] = { 0 }, is_same;

	if (find_folders(p, "lib", lib) == -1 ||
	    find_folders(p, "unmoved", unmoved) == -1)
		return (-1);
	if (lib[0] == NULL && lib[1] == NULL)
		return (0);
	add_plain(p, path = places_add("/var/lib", lib), lib, NULL);
	for (int side = 0; side < 2; side++)
		if (unmoved[side] != NULL &&
		    (count[side] = scandir(unmoved[side], &names[side],
			 entry_is_named, alphasort)) == -1)
			return (-1);
	is_same = count[0] == count[1];
	for (int i = 0; i < count[0] && is_same; i++)
		if ((is_same = strcmp(names[0][i]->d_name,
				   names[1][i]->d_name) == 0))
			add_unmoved(path, names[0][i]->d_name);
	if (!is_same)
		places_refuse(
		    "/var/lib", "is made of other folders than before");
	for (int side = 0; side < 2; side++) {
		while (count[side] > 0)
			free(names[side][--count[side]]);
		free(names[side]);
	}
	return (0);
}

/* A link must not lead a volume that is left out into what is compared. */
static void
add_absent(const struct attrs *request)
{
	static const char *const unread[2];

	ATTR_FOREACH(a, request, A_TARGET)
		places_add(a.value, unread);
	ATTR_FOREACH(a, request, A_VOLUME)
		if (strcmp(places_add(a.value, unread), a.value) != 0)
			places_refuse(a.value, "is behind a link");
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
	places_add("", tree.shown);
	compare_add(&tree);
	return (0);
}

/* The overlay has emptied its part of the disk's /work, if it could. */
const char *
disks_mount_pair(const struct attrs *request)
{
	static const char *const compared[] = { "upper", "lib", NULL };
	int has_one_image = attrs_number(request, A_INDEX, 0) == 0;
	unsigned int drive = DRIVE_FIRST_VOLUME + !has_one_image;
	struct attr blocks = { 0 };
	const char *tops[2];
	struct pair p;

	if (mount_image(DRIVE_IMAGE, BOOT_IMAGE) == -1 ||
	    (!has_one_image &&
		mount_image(DRIVE_FIRST_VOLUME, BOOT_IMAGE "0") == -1))
		return ("its image");
	if (!attrs_next(request, A_BLOCKS, &blocks) ||
	    mount_pair(&p, drive, &blocks, 0) == -1 ||
	    add_root(&p, has_one_image) == -1 || add_varlib(&p) == -1 ||
	    find_folders(&p, ".", tops) == -1)
		return ("it");
	add_plain(&p, "/.spaced-disk", tops, compared);
	add_absent(request);
	ATTR_FOREACH(a, request, A_PATH) {
		if (!attrs_next(request, A_BLOCKS, &blocks) ||
		    mount_pair(&p, drive += 2, &blocks, 1) == -1 ||
		    find_folders(&p, ".", tops) == -1)
			return ("one of its volumes");
		add_plain(&p, places_add(a.value, tops), tops, NULL);
	}
	return (NULL);
}
