#ifndef LAYER_H
#define LAYER_H

/*
 * A layer holds the blocks in which a disk, or a guest's memory, differs from
 * the layers beneath it.  It is two files.  The data file has the blocks, in
 * order: packed together, or each in its own place as in an image.  The index,
 * which is little-endian, has:
 *
 *	a header
 *	the extents, in order and apart
 *	a sum for each block of the extents that are not zeros
 *
 * Sums and the header's hash are XXH3.  They reveal damage, not forgery.  The
 * blocks are a guest's, and nothing here interprets them.
 */

#include <stddef.h>
#include <stdint.h>

#define BLOCK_SIZE ((size_t)4096)
#define BLOCKS_MAX ((uint64_t)1 << 38) /* of a disk or a memory */
#define BATCH	   ((size_t)256)       /* blocks that are handled at once */

#define LAYER_MAGIC    "spaced\0\2"
#define LAYER_IN_PLACE 0x1

struct layer_header {
	uint64_t hash; /* of the rest of the header, and of the extents */
	char magic[8];
	uint64_t flags;
	uint64_t blocks; /* of the whole disk or memory */
	uint64_t nextents;
};

struct layer_extent {
	uint64_t block;
	uint32_t count;
	uint32_t is_zeros; /* 0 or 1 */
};

/* A layer that is open for reading. */
struct layer_files {
	int data, index;
	struct layer_header *header;
	const struct layer_extent *extents; /* they follow the header */
	uint64_t *slots; /* for each extent, the blocks stored before it */
	uint64_t nslots;
};

/* Never 0, which stands for a block of zeros. */
uint64_t layer_sum(const char *data, uint64_t block);

/* For a header that its extents follow in memory. */
uint64_t layer_hash(const struct layer_header *header);

/* Read and check the index.  Returns 0, or -1 with EBADMSG for damage. */
int layer_load(struct layer_files *layer);
void layer_close(struct layer_files *layer);
const char *layer_strerror(int error);

/* The first extent that ends after block, or the number of extents. */
size_t layer_search(const struct layer_files *layer, uint64_t block);

/* Where the data file has that block, which is stored in that slot. */
uint64_t layer_offset(
    const struct layer_files *layer, uint64_t block, uint64_t slot);
int layer_read_sums(
    const struct layer_files *layer, uint64_t slot, size_t n, uint64_t *sums);

#endif
