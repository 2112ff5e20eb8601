/* A pagemap has an entry for each page, so a large guest's is long to read. */

#include "base/sparse.h"
#include "untouched.h"

#define IS_OF_FILE (1 << 2)
#define IS_PRESENT (1 << 3)
#define IS_SWAPPED (1 << 4)

int
is_untouched(int pagemap, uint64_t address, uint64_t len)
{
	uint64_t region[3];
	struct scan scan = { sizeof(scan), .start = address, address + len,
		.vec = (uintptr_t)region, .vec_len = 1, .max_pages = 1,
		.inverted = IS_OF_FILE, .required = IS_OF_FILE,
		.any_of = IS_PRESENT | IS_SWAPPED, .returned = IS_PRESENT };

	/* A process that has died seems untouched, but cannot be read. */
	return (ioctl(pagemap, SCAN_PAGEMAP, &scan) == 0 &&
	    read_at(pagemap, region, sizeof(*region), 0) == 0);
}
