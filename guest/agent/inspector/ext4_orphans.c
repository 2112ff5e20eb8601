/*
 * Which blocks a mount could change as it truncates or deletes orphans.  Those
 * may be another file's too.  The list of orphans is read before the journal's
 * replay, so every version of a block that the journal has is followed.
 */

#include <stdlib.h>

#include "base/util.h"
#include "ext4.h"

#define ORPHANS_MAX	 4096
#define INODES_PER_BLOCK (EXT4_BLOCK / EXT4_INODE)

enum { SUPERBLOCK = 1024, S_LAST_ORPHAN = 0xe8 };

/* An orphan has the next one's number in place of its time of deletion. */
enum { I_NEXT_ORPHAN = 0x14 };

struct orphans {
	uint32_t v[ORPHANS_MAX];
	size_t n;
};

static int
add(const struct ext4 *fs, struct orphans *o, uint32_t inode)
{
	if (inode == 0 || (inode - 1) / fs->inodes_per_group >= fs->groups)
		return (0);
	for (size_t i = 0; i < o->n; i++)
		if (o->v[i] == inode)
			return (0);
	if (o->n == ORPHANS_MAX)
		return (-1);
	o->v[o->n++] = inode;
	return (0);
}

/* The kernel refuses an inode with no mode. */
static int
follow(
    struct ext4 *fs, struct orphans *o, uint32_t number, struct ranges *blocks)
{
	uint32_t group = (number - 1) / fs->inodes_per_group;
	uint32_t index = (number - 1) % fs->inodes_per_group;
	uint64_t block = ext4_table(fs, group).block + index / INODES_PER_BLOCK;
	unsigned char table[EXT4_BLOCK];
	const unsigned char *inode = table +
	    index % INODES_PER_BLOCK * EXT4_INODE;
	size_t cursor = 0;
	int rv;

	if (ext4_table_may_move(fs, group))
		return (-1);
	while ((rv = ext4_next_version(fs, block, &cursor, table)) == 1)
		if (ext4_u16(inode) != 0 &&
		    (ext4_list_blocks(fs, inode, blocks, blocks) == -1 ||
			add(fs, o, ext4_u32(inode + I_NEXT_ORPHAN)) == -1))
			return (-1);
	return (rv);
}

int
ext4_list_orphaned(struct ext4 *fs, struct ranges *blocks)
{
	struct orphans *o = xcalloc(1, sizeof(*o));
	unsigned char first[EXT4_BLOCK];
	struct ranges found = { 0 };
	size_t cursor = 0;
	int rv;

	while ((rv = ext4_next_version(fs, 0, &cursor, first)) == 1 &&
	    (rv = add(fs, o, ext4_u32(first + SUPERBLOCK + S_LAST_ORPHAN))) ==
		0)
		continue;

	/* Only after a recovery does the kernel write its changes at once. */
	if (o->n > 0 && !ext4_needs_recovery(fs))
		rv = -1;
	for (size_t i = 0; i < o->n && rv == 0; i++) {
		rv = follow(fs, o, o->v[i], &found);
		ranges_join(&found, 0);
	}
	for (size_t i = 0; i < found.n; i++)
		ranges_add(blocks, found.v[i].first, found.v[i].end);
	ranges_free(&found);
	free(o);
	return (rv);
}
