/*
 * Which blocks ext4's journal would overwrite.  The host knows only where the
 * stored disks differ, and a mount first replays each one's journal.  This
 * walks it as the kernel does, but also counts what is revoked or uncommitted.
 */

#include <arpa/inet.h>

#include <stdlib.h>
#include <string.h>

#include "ext4.h"

#define JOURNAL_INODE 8
#define LENGTH_MIN    1024 /* blocks */
#define MAGIC	      0xc03b3998

/* In ext4's superblock. */
enum { S_JOURNAL_INODE = 0xe0, S_JOURNAL_DEVICE = 0xe4 };

/* In an inode: where its first extent is in the file. */
enum { I_FIRST_LOGICAL = 0x34 };

/* Each of the journal's own blocks begins with MAGIC and these. */
enum { H_TYPE = 4, H_SEQUENCE = 8, HEADER = 12 };
enum { DESCRIPTOR = 1, COMMIT = 2, REVOKE = 5 };

/* In its superblock. */
enum {
	J_BLOCK_SIZE = 0x0c,
	J_LENGTH = 0x10,
	J_FIRST = 0x14,
	J_SEQUENCE = 0x18,
	J_START = 0x1c,
	J_INCOMPAT = 0x28,
};
#define HAS_REVOKES 0x1

/* A descriptor has a tag for each block that follows it. */
enum { TAG = 8, UUID = 16 };
#define SAME_UUID 0x2
#define LAST_TAG  0x8

struct journal {
	struct range place; /* on the disk */
	uint32_t first, length, at, sequence;
};

static uint32_t
big(const unsigned char *p)
{
	return (ntohl(ext4_u32(p)));
}

/* mke2fs makes it of one extent. */
static int
find(struct ext4 *fs, struct range *place)
{
	struct ranges data = { 0 }, other = { 0 };
	unsigned char *table = ext4_read(fs, ext4_table(fs, 0).block, 1);
	const unsigned char *inode;
	int rv = -1;

	if (table == NULL)
		return (-1);
	inode = table + (JOURNAL_INODE - 1) * EXT4_INODE;
	if (ext4_u32(fs->super + S_JOURNAL_INODE) == JOURNAL_INODE &&
	    ext4_u32(fs->super + S_JOURNAL_DEVICE) == 0 &&
	    ext4_list_blocks(fs, inode, &data, &other) == 0 && data.n == 1 &&
	    other.n == 0 && ext4_u32(inode + I_FIRST_LOGICAL) == 0) {
		*place = data.v[0];
		rv = 0;
	}
	ranges_free(&data);
	ranges_free(&other);
	free(table);
	return (rv);
}

static int
open_journal(struct ext4 *fs, struct journal *j)
{
	unsigned char *s;
	int is_known;

	if (find(fs, &j->place) == -1 ||
	    (s = ext4_read(fs, j->place.first, 1)) == NULL)
		return (-1);
	j->first = big(s + J_FIRST);
	j->length = big(s + J_LENGTH);
	j->at = big(s + J_START);
	j->sequence = big(s + J_SEQUENCE);
	is_known = big(s) == MAGIC && big(s + J_BLOCK_SIZE) == EXT4_BLOCK &&
	    (big(s + J_INCOMPAT) & ~HAS_REVOKES) == 0 && j->first == 1 &&
	    j->length >= LENGTH_MIN && j->at < j->length &&
	    j->length <= j->place.end - j->place.first;
	free(s);
	return (is_known ? 0 : -1);
}

/* Returns how many tags it has, or -1 if one would change the journal. */
static int
add_tags(struct ext4 *fs, const struct journal *j, const unsigned char *d,
    struct ranges *blocks)
{
	uint32_t flags = 0, copy = j->at;
	uint64_t block;
	int count = 0;

	for (size_t at = HEADER; at + TAG <= EXT4_BLOCK && !(flags & LAST_TAG);
	     at += flags & SAME_UUID ? TAG : TAG + UUID, count++) {
		block = big(d + at);
		flags = big(d + at + 4) & 0xffff;
		if (block >= j->place.first && block < j->place.end)
			return (-1);
		ranges_add(blocks, block, block + 1);
		if (++copy == j->length)
			copy = j->first;
		buf_add(&fs->copies,
		    &(struct ext4_copy){ block, j->place.first + copy },
		    sizeof(struct ext4_copy));
	}
	return (count);
}

/* Returns how many blocks it has passed, 0 at the end of the log, or -1. */
static int
step(struct ext4 *fs, struct journal *j, struct ranges *blocks)
{
	unsigned char *b = ext4_read(fs, j->place.first + j->at, 1);
	int passed = 0;

	if (b == NULL)
		return (-1);
	if (big(b) == MAGIC && big(b + H_SEQUENCE) == j->sequence) {
		if (big(b + H_TYPE) == DESCRIPTOR)
			passed = (passed = add_tags(fs, j, b, blocks)) == -1 ?
			    -1 :
			    passed + 1;
		else
			passed = big(b + H_TYPE) == COMMIT ||
			    big(b + H_TYPE) == REVOKE;
		j->sequence += big(b + H_TYPE) == COMMIT;
	}
	free(b);
	return (passed);
}

int
ext4_list_replayed(struct ext4 *fs, struct ranges *blocks)
{
	struct journal j;
	int passed;

	if (open_journal(fs, &j) == -1)
		return (-1);
	if (j.at == 0)
		return (0);
	for (uint32_t total = 0; total <= j.length; total += passed) {
		if ((passed = step(fs, &j, blocks)) <= 0)
			return (passed);
		if ((j.at += passed) >= j.length)
			j.at -= j.length - j.first;
	}
	return (-1);
}
