#ifndef UNTOUCHED_H
#define UNTOUCHED_H

/* Skipping what a guest has not written, where the kernel can tell quickly. */

#include <sys/ioctl.h>

#include <stdint.h>

/* PAGEMAP_SCAN is of Linux 6.7, so Debian 12's headers lack it. */
struct scan {
	uint64_t size, flags, start, end, walk_end, vec, vec_len, max_pages;
	uint64_t inverted, required, any_of, returned;
};
#define SCAN_PAGEMAP _IOWR('f', 16, struct scan)

/* Whether a range of a process is known to have no page of its own. */
int is_untouched(int pagemap, uint64_t address, uint64_t len);

#endif
