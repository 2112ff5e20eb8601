/*
 * Runs as the guest's root.  A disk is formatted with a copy of the image's
 * /var/lib, as /lib.  A folder that is too dear to copy stays on the overlay
 * and is mounted in its place; the disk's /unmoved has an empty folder of its
 * name. A disk with no /lib, such as one of 0.1.0, has all of /var/lib on the
 * overlay.
 */

#include <sys/mount.h>
#include <sys/stat.h>

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "boot.h"
#include "entry.h"
#include "varlib.h"

#define VARLIB	   "/var/lib"
#define SEED	   "/seed"
#define DISK_SHARE 8	      /* the copy takes at most an eighth of the disk */
#define FILE_COST  (16 * KIB) /* an inode's share of the disk, and a block */

static uint64_t room, weight;
static int tree = -1;
static struct dirent **unmoved;
static int nunmoved;

static int
weigh(const char *path UNUSED, const struct stat *st, int type UNUSED,
    struct FTW *ftw UNUSED)
{
	weight += st->st_size + FILE_COST;
	return (weight > room);
}

/* Returns 0 if it is a file, which cannot stay behind, and is too large. */
static int
sow(const struct dirent *entry)
{
	char *path = xasprintf(SEED "/lib/%s", entry->d_name);
	char *mark = xasprintf(SEED "/unmoved/%s", entry->d_name);
	int fits;

	/* dpkg's thousands of small files would double the time of a boot. */
	weight = 0;
	fits = strcmp(entry->d_name, "dpkg") != 0 &&
	    nftw(path, weigh, 8, FTW_PHYS) == 0;
	if (fits)
		room -= weight;
	else if (entry->d_type == DT_DIR)
		fits = boot_make_folders(mark) == 0 &&
		    mount(mark, path, NULL, MS_BIND, NULL) == 0;
	free(mark);
	free(path);
	return (fits);
}

static int
is_link(const char *path)
{
	struct stat st;

	return (lstat(path, &st) == 0 && S_ISLNK(st.st_mode));
}

char *
varlib_seed(off_t size)
{
	const char *source = BOOT_IMAGE VARLIB;
	struct dirent **entries = NULL;
	/* An image that keeps /var/lib elsewhere is left as it is. */
	int n = 0, fits = !is_link(BOOT_IMAGE "/var") && !is_link(source);

	room = size / DISK_SHARE;
	boot_check(boot_make_folders(SEED "/lib"), "make " SEED);
	if (fits && access(source, F_OK) == 0)
		fits = mount(source, SEED "/lib", NULL, MS_BIND, NULL) == 0 &&
		    (n = scandir(
			 source, &entries, entry_is_named, alphasort)) != -1;
	for (int i = 0; i < n; i++) {
		fits = fits && sow(entries[i]);
		free(entries[i]);
	}
	free(entries);
	if (!fits)
		boot_check(
		    mount("tmpfs", SEED, "tmpfs", 0, NULL), "hide " SEED);
	return (SEED);
}

void
varlib_open(void)
{
	umount2(SEED "/lib", MNT_DETACH);
	tree = boot_take_tree(BOOT_DISK "/lib");
	nunmoved = scandir(
	    BOOT_DISK "/unmoved", &unmoved, entry_is_named, NULL);
}

void
varlib_attach(void)
{
	int beneath, folder;
	char *path;

	if (tree == -1 || boot_make_folders(VARLIB) == -1)
		return;
	beneath = open(VARLIB, O_PATH | O_CLOEXEC);
	if (boot_put_tree(tree, VARLIB) == -1)
		log_warn("cannot mount " VARLIB);
	for (int i = 0; i < nunmoved; i++) {
		path = xasprintf(VARLIB "/%s", unmoved[i]->d_name);
		folder = open_tree(beneath, unmoved[i]->d_name,
		    OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
		if (boot_put_tree(folder, path) == -1)
			log_warn("cannot mount %s", path);
		free(path);
		free(unmoved[i]);
	}
	free(unmoved);
	fd_close(&beneath);
}
