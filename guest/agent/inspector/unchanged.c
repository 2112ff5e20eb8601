/*
 * An inode is the same if its bytes are, and so are its blocks.  That takes one
 * pass over the inode tables and one over the folders, in large reads, where a
 * walk through the kernel would open every file.  No time stamp is believed.
 */

#include <sys/param.h>
#include <sys/stat.h>

#include <stdlib.h>
#include <string.h>

#include "base/buf.h"
#include "base/util.h"
#include "ext4.h"
#include "unchanged.h"

#define FOLDER_BLOCKS_MAX (1 << 20)
#define INODES_MAX	  ((uint64_t)1 << 28) /* those of a disk of 2T */

/* Folders' blocks that lie this near each other are read at once. */
#define SPAN_MAX 256
#define GAP_MAX	 16

/* So many blocks of files are compared at once. */
#define CHUNK 128

/* A folder's entry: an inode, its own length, the name's, a type, the name. */
enum { E_LENGTH = 4, E_NAME_LENGTH = 6, E_NAME = 8 };

struct unchanged {
	uint64_t count; /* of the bits in each */
	unsigned char *itself, *throughout;
};

struct folder {
	uint32_t inode, parent;
};

struct folder_block {
	uint32_t block, inode;
};

struct search {
	struct unchanged *found;
	struct ext4 fs[2];
	struct ranges differing, data, other;
	uint64_t size; /* of the smaller disk, in blocks */
	unsigned char *is_folder, *is_compared, *is_equal;
	struct buf folders; /* by inode */
	struct buf blocks;
};

static int
bit(const unsigned char *map, uint64_t n)
{
	return (map[n / 8] >> n % 8 & 1);
}

static void
set_bit(unsigned char *map, uint64_t n, int value)
{
	map[n / 8] = (map[n / 8] & ~(1U << n % 8)) | value << n % 8;
}

int
unchanged_itself(const struct unchanged *u, uint64_t inode)
{
	return (u != NULL && inode < u->count && bit(u->itself, inode));
}

int
unchanged_throughout(const struct unchanged *u, uint64_t inode)
{
	return (u != NULL && inode < u->count && bit(u->throughout, inode));
}

static void
compare_chunk(struct search *s, uint64_t chunk)
{
	uint64_t first = chunk * CHUNK, count = MIN(CHUNK, s->size - first);
	unsigned char *a = ext4_read(&s->fs[0], first, count);
	unsigned char *b = ext4_read(&s->fs[1], first, count);

	for (size_t i = 0; i < count && a != NULL && b != NULL; i++)
		set_bit(s->is_equal, first + i,
		    memcmp(a + i * EXT4_BLOCK, b + i * EXT4_BLOCK,
			EXT4_BLOCK) == 0);
	set_bit(s->is_compared, chunk, 1);
	free(a);
	free(b);
}

/* Both layers may hold the same bytes, as two cold snapshots of one VM do. */
static int
is_equal(struct search *s, uint64_t block)
{
	if (block >= s->size)
		return (0);
	if (!ranges_overlap(&s->differing, block, block + 1))
		return (1);
	if (!bit(s->is_compared, block / CHUNK))
		compare_chunk(s, block / CHUNK);
	return (bit(s->is_equal, block));
}

static int
may_differ(struct search *s, const struct ranges *blocks)
{
	const struct range *r;

	for (size_t i = 0; i < blocks->n; i++) {
		r = &blocks->v[i];
		if (!ranges_overlap(&s->differing, r->first, r->end))
			continue;
		for (uint64_t block = r->first; block < r->end; block++)
			if (!is_equal(s, block))
				return (1);
	}
	return (0);
}

/* The folder's blocks are compared when they are read. */
static int
add_folder(struct search *s, uint32_t inode)
{
	uint64_t count = s->blocks.len / sizeof(struct folder_block);
	const struct range *r;

	for (size_t i = 0; i < s->data.n; i++) {
		r = &s->data.v[i];
		if ((count += r->end - r->first) > FOLDER_BLOCKS_MAX ||
		    r->end > s->size)
			return (0);
	}
	for (size_t i = 0; i < s->data.n; i++)
		for (uint32_t b = s->data.v[i].first; b < s->data.v[i].end; b++)
			buf_add(&s->blocks, &(struct folder_block){ b, inode },
			    sizeof(struct folder_block));
	buf_add(&s->folders, &(struct folder){ inode }, sizeof(struct folder));
	set_bit(s->is_folder, inode, 1);
	return (1);
}

static int
is_same(struct search *s, uint32_t inode, const unsigned char *a,
    const unsigned char *b)
{
	s->data.n = s->other.n = 0;
	if (ext4_u16(b) == 0 || memcmp(a, b, EXT4_INODE) != 0 ||
	    ext4_list_blocks(&s->fs[1], b, &s->data, &s->other) == -1 ||
	    may_differ(s, &s->other))
		return (0);
	return (S_ISDIR(ext4_u16(b)) ? add_folder(s, inode) :
				       !may_differ(s, &s->data));
}

/* Both tables are read, since a mount changes the inodes of orphans unasked. */
static void
search_group(struct search *s, uint32_t group)
{
	struct ext4_table ta = ext4_table(&s->fs[0], group);
	struct ext4_table tb = ext4_table(&s->fs[1], group);
	uint32_t used = MIN(ta.used, tb.used);
	uint32_t inode = group * s->fs[1].inodes_per_group + 1;
	size_t count = howmany(used * EXT4_INODE, EXT4_BLOCK);
	unsigned char *a, *b;

	if (used == 0 || ta.block != tb.block)
		return;
	a = ext4_read(&s->fs[0], ta.block, count);
	b = ext4_read(&s->fs[1], tb.block, count);
	for (size_t i = 0; i < used && a != NULL && b != NULL; i++, inode++)
		if (is_same(s, inode, a + i * EXT4_INODE, b + i * EXT4_INODE)) {
			set_bit(s->found->itself, inode, 1);
			set_bit(s->found->throughout, inode, 1);
		}
	free(a);
	free(b);
}

static int
by_number(const void *a, const void *b)
{
	uint32_t x = *(const uint32_t *)a, y = *(const uint32_t *)b;

	return ((x > y) - (x < y));
}

static struct folder *
folder_of(const struct search *s, uint32_t inode)
{
	return (bsearch(&inode, s->folders.data,
	    s->folders.len / sizeof(struct folder), sizeof(struct folder),
	    by_number));
}

/* Something in that folder may differ, and so in those above it. */
static void
doubt(struct search *s, uint32_t inode)
{
	for (; unchanged_throughout(s->found, inode);
	     inode = folder_of(s, inode)->parent)
		set_bit(s->found->throughout, inode, 0);
}

static int
is_dots(const unsigned char *entry)
{
	size_t len = entry[E_NAME_LENGTH];

	return (len >= 1 && len <= 2 && memcmp(entry + E_NAME, "..", len) == 0);
}

/* A folder that is in two others is in doubt in the second. */
static void
note_entry(struct search *s, uint32_t inode, uint32_t child)
{
	struct folder *f;

	if (!unchanged_throughout(s->found, child))
		doubt(s, inode);
	else if (bit(s->is_folder, child)) {
		if ((f = folder_of(s, child))->parent != 0)
			doubt(s, inode);
		else
			f->parent = inode;
	}
}

/* A block of a folder's index reads as entries that are not in use. */
static int
note_entries(struct search *s, uint32_t inode, const unsigned char *block)
{
	const unsigned char *e;
	size_t len;

	for (size_t at = 0; at < EXT4_BLOCK; at += len) {
		e = block + at;
		if (EXT4_BLOCK - at < E_NAME ||
		    (len = ext4_u16(e + E_LENGTH)) > EXT4_BLOCK - at ||
		    len < (size_t)E_NAME + e[E_NAME_LENGTH] || len % 4 != 0)
			return (-1);
		if (ext4_u32(e) != 0 && !is_dots(e))
			note_entry(s, inode, ext4_u32(e));
	}
	return (0);
}

static void
search_span(struct search *s, const struct folder_block *v, size_t n)
{
	uint32_t first = v[0].block, count = v[n - 1].block - first + 1;
	unsigned char *b = ext4_read(&s->fs[1], first, count), *a = b;
	size_t at;

	if (ranges_overlap(&s->differing, first, first + count))
		a = ext4_read(&s->fs[0], first, count);
	for (size_t i = 0; i < n; i++) {
		at = (v[i].block - first) * EXT4_BLOCK;
		if (a != NULL && b != NULL &&
		    memcmp(a + at, b + at, EXT4_BLOCK) == 0 &&
		    note_entries(s, v[i].inode, b + at) == 0)
			continue;
		set_bit(s->found->itself, v[i].inode, 0);
		doubt(s, v[i].inode);
	}
	if (a != b)
		free(a);
	free(b);
}

static void
search_folders(struct search *s)
{
	struct folder_block *v = (struct folder_block *)s->blocks.data;
	size_t count = s->blocks.len / sizeof(*v), end;

	if (count > 0)
		qsort(v, count, sizeof(*v), by_number);
	for (size_t i = 0; i < count; i = end) {
		for (end = i + 1; end < count &&
		     v[end].block - v[end - 1].block <= GAP_MAX &&
		     v[end].block - v[i].block < SPAN_MAX;)
			end++;
		search_span(s, v + i, end - i);
	}
}

static void
search(struct search *s, const struct ranges *differing)
{
	uint32_t per_group = s->fs[1].inodes_per_group;
	uint32_t groups = MIN(
	    MIN(s->fs[0].groups, s->fs[1].groups), INODES_MAX / per_group);
	struct unchanged *u = s->found = xcalloc(1, sizeof(*u));

	u->count = (uint64_t)groups * per_group + 1;
	u->itself = xcalloc(1, u->count / 8 + 1);
	u->throughout = xcalloc(1, u->count / 8 + 1);
	s->is_folder = xcalloc(1, u->count / 8 + 1);
	s->size = MIN(s->fs[0].blocks, s->fs[1].blocks);
	s->is_compared = xcalloc(1, s->size / CHUNK / 8 + 1);
	s->is_equal = xcalloc(1, s->size / 8 + 1);
	for (size_t i = 0; i < differing->n; i++)
		ranges_add(
		    &s->differing, differing->v[i].first, differing->v[i].end);

	/* One of the disks may have grown. */
	ranges_add(&s->differing, s->size, INT64_MAX);
	ranges_join(&s->differing, 0);
	for (uint32_t group = 0; group < groups; group++)
		search_group(s, group);
	search_folders(s);
}

struct unchanged *
unchanged_find(const int fds[2], const struct ranges *differing)
{
	struct search s = { 0 };

	if (ext4_open(&s.fs[0], fds[0]) == 0 &&
	    ext4_open(&s.fs[1], fds[1]) == 0 &&
	    ext4_are_alike(&s.fs[0], &s.fs[1]))
		search(&s, differing);
	ext4_close(&s.fs[0]);
	ext4_close(&s.fs[1]);
	ranges_free(&s.differing);
	ranges_free(&s.data);
	ranges_free(&s.other);
	buf_free(&s.folders);
	buf_free(&s.blocks);
	free(s.is_folder);
	free(s.is_compared);
	free(s.is_equal);
	return (s.found);
}

void
unchanged_free(struct unchanged *u)
{
	if (u == NULL)
		return;
	free(u->itself);
	free(u->throughout);
	free(u);
}
