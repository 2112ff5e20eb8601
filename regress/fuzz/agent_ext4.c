/*
 * What an inspector reads of ext4 by itself.  The input is a run of edits to
 * two disks: a byte whose top two bits pick the disks and whose others a block,
 * two for an offset, one for a length, and so many bytes.
 */

#include <sys/mman.h>
#include <sys/param.h>

#include <stdlib.h>
#include <unistd.h>

#include "../../guest/agent/inspector/ext4.h"
#include "../../guest/agent/inspector/unchanged.h"

#define BLOCKS 2048
#define HEAD   4

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	int fds[2] = { memfd_create("earlier", 0), memfd_create("later", 0) };
	struct ranges differing = { 0 };
	struct unchanged *u;
	struct ext4 fs;
	size_t len;

	for (int side = 0; side < 2; side++)
		if (ftruncate(fds[side], BLOCKS * EXT4_BLOCK) == -1)
			abort();
	for (; size >= HEAD; data += HEAD + len, size -= HEAD + len) {
		uint64_t block = data[0] & 0x3f;

		len = MIN(data[3], size - HEAD);
		if (data[0] >> 6 == 1 || data[0] >> 6 == 2)
			ranges_add(&differing, block, block + 1);
		for (int side = 0; side < 2; side++)
			if ((data[0] >> (6 + side) & 1) &&
			    pwrite(fds[side], data + HEAD, len,
				block * EXT4_BLOCK +
				    ext4_u16(data + 1) % EXT4_BLOCK) == -1)
				abort();
	}
	if (ext4_open(&fs, fds[1]) == 0) {
		ext4_list_replayed(&fs, &differing);
		ext4_list_orphaned(&fs, &differing);
	}
	ext4_close(&fs);
	u = unchanged_find(fds, &differing);
	for (uint64_t inode = 0; inode < BLOCKS; inode++)
		if (unchanged_throughout(u, inode) &&
		    !unchanged_itself(u, inode))
			abort();
	unchanged_free(u);
	ranges_free(&differing);
	close(fds[0]);
	close(fds[1]);
	return (0);
}
