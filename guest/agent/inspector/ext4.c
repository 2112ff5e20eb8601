/* ext4's superblock, groups and extents.  A guest may have written anything. */

#include <sys/stat.h>

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/sparse.h"
#include "base/util.h"
#include "ext4.h"

#define BLOCKS_PER_GROUP (8 * EXT4_BLOCK)
#define DESCRIPTOR	 ((size_t)32)
#define READS_MAX	 100000
#define COPIES_READ_MAX	 8192 /* they stay in memory */

/* The features that boot.c and volume.c ask for, and "needs recovery". */
#define COMPAT	       0x22c
#define INCOMPAT       0x246
#define RO_COMPAT      0x7b
#define NEEDS_RECOVERY 0x4U

/* Offsets in the superblock. */
enum {
	S_BLOCKS = 0x04,
	S_FIRST_BLOCK = 0x14,
	S_LOG_BLOCK = 0x18,
	S_BLOCKS_PER_GROUP = 0x20,
	S_INODES_PER_GROUP = 0x28,
	S_MAGIC = 0x38,
	S_REVISION = 0x4c,
	S_INODE_SIZE = 0x58,
	S_COMPAT = 0x5c,
	S_INCOMPAT = 0x60,
	S_RO_COMPAT = 0x64,
};

/* In a group's descriptor. */
enum { G_TABLE = 0x08, G_FLAGS = 0x12, G_UNUSED = 0x1c };
#define INODES_UNINIT 0x1

/* In an inode. */
enum {
	I_SIZE = 0x04,
	I_SECTORS = 0x1c,
	I_FLAGS = 0x20,
	I_EXTENTS = 0x28,
	I_XATTR_BLOCK = 0x68,
};
#define I_EXTENTS_SIZE 60
#define HAS_EXTENTS    0x80000
#define IS_UNUSUAL     0x10200800 /* inline, an attribute's value, encrypted */

/* A node of an extent tree has a header and then entries, all of one size. */
#define EXTENT	     ((size_t)12)
#define EXTENT_MAGIC 0xf30a
#define DEPTH_LIMIT  6
#define UNWRITTEN    32768 /* is added to such an extent's length */

unsigned char *
ext4_read(const struct ext4 *fs, uint64_t block, size_t count)
{
	unsigned char *data = aligned_alloc(EXT4_BLOCK, count * EXT4_BLOCK);

	if (data != NULL &&
	    read_at(fs->fd, data, count * EXT4_BLOCK, block * EXT4_BLOCK) == 0)
		return (data);
	free(data);
	return (NULL);
}

int
ext4_next_version(struct ext4 *fs, uint64_t block, size_t *cursor,
    unsigned char data[EXT4_BLOCK])
{
	struct ext4_copy *copies = (struct ext4_copy *)fs->copies.data, *c;
	size_t count = fs->copies.len / sizeof(*c);
	unsigned char *own = NULL;

	while (*cursor > 0 && *cursor <= count &&
	    copies[*cursor - 1].block != block)
		++*cursor;
	if (*cursor > count)
		return (0);
	if (fs->reads_left == 0)
		return (-1);
	fs->reads_left--;
	if ((*cursor)++ == 0) {
		if ((own = ext4_read(fs, block, 1)) == NULL)
			return (-1);
		memcpy(data, own, EXT4_BLOCK);
		free(own);
		return (1);
	}
	if ((c = &copies[*cursor - 2])->data == NULL &&
	    (++fs->copies_read > COPIES_READ_MAX ||
		(c->data = ext4_read(fs, c->at, 1)) == NULL))
		return (-1);
	memcpy(data, c->data, EXT4_BLOCK);
	return (1);
}

static int
is_known(const unsigned char *s)
{
	uint32_t inodes = ext4_u32(s + S_INODES_PER_GROUP);

	return (ext4_u16(s + S_MAGIC) == 0xef53 &&
	    ext4_u32(s + S_REVISION) == 1 && ext4_u32(s + S_BLOCKS) > 0 &&
	    ext4_u32(s + S_FIRST_BLOCK) == 0 &&
	    ext4_u32(s + S_LOG_BLOCK) == 2 &&
	    ext4_u32(s + S_BLOCKS_PER_GROUP) == BLOCKS_PER_GROUP &&
	    ext4_u16(s + S_INODE_SIZE) == EXT4_INODE && inodes > 0 &&
	    inodes <= BLOCKS_PER_GROUP &&
	    inodes % (EXT4_BLOCK / EXT4_INODE) == 0 &&
	    (ext4_u32(s + S_COMPAT) & ~COMPAT) == 0 &&
	    (ext4_u32(s + S_INCOMPAT) & ~INCOMPAT) == 0 &&
	    (ext4_u32(s + S_RO_COMPAT) & ~RO_COMPAT) == 0);
}

int
ext4_open(struct ext4 *fs, int fd)
{
	unsigned char *first;

	*fs = (struct ext4){ fd, .reads_left = READS_MAX };
	if ((first = ext4_read(fs, 0, 1)) == NULL)
		return (-1);
	memcpy(fs->super, first + sizeof(fs->super), sizeof(fs->super));
	free(first);
	fs->blocks = ext4_u32(fs->super + S_BLOCKS);
	if (!is_known(fs->super) ||
	    (off_t)(fs->blocks * EXT4_BLOCK) > lseek(fd, 0, SEEK_END))
		return (-1);
	fs->groups = (fs->blocks - 1) / BLOCKS_PER_GROUP + 1;
	fs->inodes_per_group = ext4_u32(fs->super + S_INODES_PER_GROUP);
	fs->descriptors = ext4_read(
	    fs, 1, (fs->groups * DESCRIPTOR - 1) / EXT4_BLOCK + 1);
	return (fs->descriptors != NULL ? 0 : -1);
}

void
ext4_close(struct ext4 *fs)
{
	struct ext4_copy *copies = (struct ext4_copy *)fs->copies.data;

	for (size_t i = 0; i < fs->copies.len / sizeof(*copies); i++)
		free(copies[i].data);
	buf_free(&fs->copies);
	free(fs->descriptors);
	fs->descriptors = NULL;
}

int
ext4_are_alike(const struct ext4 *a, const struct ext4 *b)
{
	static const struct range spans[] = {
		{ 0x014, 0x02c }, /* the geometry */
		{ 0x048, 0x060 }, /* the revision, and compatible features */
		{ 0x064, 0x068 }, /* features that only writers need */
		{ 0x0ec, 0x108 }, /* folders' hashes, and default options */
		{ 0x15c, 0x164 }, /* inodes' extra size, and flags */
		{ 0x200, 0x240 }, /* more options */
	};

	for (size_t i = 0; i < nitems(spans); i++)
		if (memcmp(a->super + spans[i].first, b->super + spans[i].first,
			spans[i].end - spans[i].first) != 0)
			return (0);
	return ((ext4_u32(a->super + S_INCOMPAT) | NEEDS_RECOVERY) ==
	    (ext4_u32(b->super + S_INCOMPAT) | NEEDS_RECOVERY));
}

int
ext4_is_still(const struct ext4 *before, const struct ext4 *after)
{
	/* The superblock begins with the counts of inodes and of blocks. */
	return (ext4_are_alike(before, after) &&
	    memcmp(before->super, after->super, S_BLOCKS + 4) == 0);
}

int
ext4_needs_recovery(const struct ext4 *fs)
{
	return ((ext4_u32(fs->super + S_INCOMPAT) & NEEDS_RECOVERY) != 0);
}

struct ext4_table
ext4_table(const struct ext4 *fs, uint32_t group)
{
	const unsigned char *g = fs->descriptors + group * DESCRIPTOR;
	uint32_t unused = ext4_u16(g + G_UNUSED);

	if ((ext4_u16(g + G_FLAGS) & INODES_UNINIT) ||
	    unused > fs->inodes_per_group)
		unused = fs->inodes_per_group;
	return ((struct ext4_table){
	    ext4_u32(g + G_TABLE), fs->inodes_per_group - unused });
}

int
ext4_table_may_move(struct ext4 *fs, uint32_t group)
{
	size_t at = group * DESCRIPTOR + G_TABLE, cursor = 0;
	unsigned char block[EXT4_BLOCK];
	int rv;

	do
		rv = ext4_next_version(fs, 1 + at / EXT4_BLOCK, &cursor, block);
	while (rv == 1 &&
	    ext4_u32(block + at % EXT4_BLOCK) == ext4_table(fs, group).block);
	return (rv != 0);
}

static int
list_node(struct ext4 *fs, const unsigned char *node, size_t size,
    uint32_t limit, struct ranges *data, struct ranges *other)
{
	uint32_t count = ext4_u16(node + 2), depth = ext4_u16(node + 6), len;
	unsigned char child[EXT4_BLOCK];
	size_t cursor;
	uint64_t block;
	int rv = 0;

	if (ext4_u16(node) != EXTENT_MAGIC || depth >= limit ||
	    count >= size / EXTENT)
		return (-1);
	for (const unsigned char *e = node + EXTENT; count-- > 0 && rv == 0;
	     e += EXTENT) {
		if (depth == 0) {
			block = (uint64_t)ext4_u16(e + 6) << 32 |
			    ext4_u32(e + 8);
			len = ext4_u16(e + 4);
			ranges_add(data, block,
			    block + (len > UNWRITTEN ? len - UNWRITTEN : len));
			continue;
		}
		block = (uint64_t)ext4_u16(e + 8) << 32 | ext4_u32(e + 4);
		ranges_add(other, block, block + 1);
		cursor = 0;
		while ((rv = ext4_next_version(fs, block, &cursor, child)) == 1)
			if (data->n > READS_MAX ||
			    list_node(fs, child, EXT4_BLOCK, depth, data,
				other) == -1)
				return (-1);
	}
	return (rv);
}

int
ext4_list_blocks(struct ext4 *fs, const unsigned char *inode,
    struct ranges *data, struct ranges *other)
{
	uint32_t mode = ext4_u16(inode), flags = ext4_u32(inode + I_FLAGS);
	uint64_t attributes = ext4_u32(inode + I_XATTR_BLOCK);

	if (flags & IS_UNUSUAL)
		return (-1);
	if (attributes != 0)
		ranges_add(other, attributes, attributes + 1);
	if (flags & HAS_EXTENTS)
		return (list_node(fs, inode + I_EXTENTS, I_EXTENTS_SIZE,
		    DEPTH_LIMIT, data, other));

	/* A short link's target is in its inode. */
	if (S_ISLNK(mode))
		return (ext4_u32(inode + I_SIZE) < I_EXTENTS_SIZE &&
			    ext4_u32(inode + I_SECTORS) == 0 ?
			0 :
			-1);
	return (
	    S_ISCHR(mode) || S_ISBLK(mode) || S_ISFIFO(mode) || S_ISSOCK(mode) ?
		0 :
		-1);
}
