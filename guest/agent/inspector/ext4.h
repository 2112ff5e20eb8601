#ifndef EXT4_H
#define EXT4_H

/*
 * Reading ext4's own structures from a device, for unchanged.c.  Only the kind
 * that the agent makes is known.  Whatever is unknown, corrupt or unreadable
 * gives -1, and is then left to the kernel.
 */

#include <stddef.h>
#include <stdint.h>

#include "base/buf.h"
#include "base/ranges.h"

#define EXT4_BLOCK ((size_t)4096)
#define EXT4_INODE ((size_t)256)

struct ext4 {
	int fd;
	unsigned char super[1024];
	uint32_t blocks, groups, inodes_per_group;
	unsigned char *descriptors;
	size_t reads_left; /* of extents' blocks, which can form any graph */
	struct buf copies; /* that ext4_list_replayed() has found */
	size_t copies_read;
};

/* A version of a block that is in the journal. */
struct ext4_copy {
	uint64_t block, at;
	unsigned char *data; /* once it has been read */
};

struct ext4_table {
	uint32_t block;
	uint32_t used; /* inodes, from the first */
};

static inline uint32_t
ext4_u16(const unsigned char *p)
{
	return (p[0] | (uint32_t)p[1] << 8);
}

static inline uint32_t
ext4_u32(const unsigned char *p)
{
	return (ext4_u16(p) | ext4_u16(p + 2) << 16);
}

/* The caller keeps fd, which may be for direct I/O.  Close fs in any case. */
int ext4_open(struct ext4 *fs, int fd);
void ext4_close(struct ext4 *fs);

/* Whether the kernel would make the same of the same inode on both. */
int ext4_are_alike(const struct ext4 *a, const struct ext4 *b);

/* The same, for one disk before and after a replay, which must not grow it. */
int ext4_is_still(const struct ext4 *before, const struct ext4 *after);

int ext4_needs_recovery(const struct ext4 *fs);

/* Returns the blocks, which the caller frees; or NULL. */
unsigned char *ext4_read(const struct ext4 *fs, uint64_t block, size_t count);

/*
 * Read the block itself, with a cursor of 0, and then each of its copies.
 * Returns 1, 0 if there are no more, or -1.
 */
int ext4_next_version(struct ext4 *fs, uint64_t block, size_t *cursor,
    unsigned char data[EXT4_BLOCK]);

struct ext4_table ext4_table(const struct ext4 *fs, uint32_t group);

/* Whether a replay could give the group another table. */
int ext4_table_may_move(struct ext4 *fs, uint32_t group);

/* Add the blocks of an inode's contents to data, and its others to other. */
int ext4_list_blocks(struct ext4 *fs, const unsigned char *inode,
    struct ranges *data, struct ranges *other);

/* Add the blocks that a mount could overwrite from the journal. */
int ext4_list_replayed(struct ext4 *fs, struct ranges *blocks);

/* After that, add those that its cleanup of orphans could change. */
int ext4_list_orphaned(struct ext4 *fs, struct ranges *blocks);

#endif
