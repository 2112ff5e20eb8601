/* Manifests: an accepted one stays within its files and chunks, and is kept. */

#include <stdlib.h>
#include <string.h>

#include "../../spaced/courier/manifest.h"

int LLVMFuzzerTestOneInput(const uint8_t *, size_t);

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	struct buf again = { 0 };
	const struct extent *e;
	struct manifest m;

	if (manifest_parse(&m, data, len) == -1)
		return (0);
	for (e = m.extents; e < m.extents + m.head.nextents; e++)
		if (((uint64_t)e->page + e->count - 1) * PAGE >=
			m.head.sizes[e->file] ||
		    e->slot + e->count > (int)m.chunks[e->chunk].pages)
			abort();
	manifest_encode(&m, &again);
	if (again.len != len || memcmp(again.data, data, len) != 0)
		abort();
	buf_free(&again);
	manifest_free(&m);
	return (0);
}
