/* Finding what a clone still shares with another, without reading either. */

#include <sys/ioctl.h>
#include <sys/param.h>
#include <linux/fiemap.h>
#include <linux/fs.h>

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "extents.h"
#include "sums.h"

#define BATCH	    512
#define PLAIN_FLAGS (FIEMAP_EXTENT_SHARED | FIEMAP_EXTENT_LAST)
#define HOLE	    UINT64_MAX
#define UNKNOWN	    (UINT64_MAX - 1)

struct walk {
	int fd;
	struct fiemap *map;
	uint32_t next;
	int ended;
};

/*
 * Where on the device the byte at is, and how far the file goes on that way.
 * at never goes back.
 */
static int
locate(struct walk *w, uint64_t at, uint64_t *where, uint64_t *until)
{
	const struct fiemap_extent *e;

	for (*where = HOLE, *until = UINT64_MAX; !w->ended; w->next++) {
		if (w->next == w->map->fm_mapped_extents) {
			*w->map = (struct fiemap){ at, UINT64_MAX - at,
				.fm_extent_count = BATCH };
			if (ioctl(w->fd, FS_IOC_FIEMAP, w->map) == -1)
				return (-1);
			w->next = 0;
			if ((w->ended = w->map->fm_mapped_extents == 0))
				break;
		}
		e = &w->map->fm_extents[w->next];
		if (at >= e->fe_logical + e->fe_length)
			continue;
		*until = e->fe_logical;
		if (at < e->fe_logical)
			break;
		*until += e->fe_length;
		*where = (e->fe_flags & ~PLAIN_FLAGS) ?
		    UNKNOWN :
		    e->fe_physical + (at - e->fe_logical);
		break;
	}
	return (0);
}

char *
extents_compare(int a, int b, size_t n)
{
	size_t room = sizeof(struct fiemap) +
	    BATCH * sizeof(struct fiemap_extent);
	struct walk w[2] = { { a, xcalloc(1, room) }, { b, xcalloc(1, room) } };
	uint64_t where[2], until[2], end;
	char *stale = xcalloc(n, 1);

	for (uint64_t at = 0; at < n * CHUNK_SIZE; at = end) {
		if (locate(&w[0], at, &where[0], &until[0]) == -1 ||
		    locate(&w[1], at, &where[1], &until[1]) == -1) {
			free(stale);
			stale = NULL;
			break;
		}
		end = MIN(MIN(until[0], until[1]), n * CHUNK_SIZE);
		if (where[0] != where[1] || where[0] == UNKNOWN)
			memset(stale + at / CHUNK_SIZE, 1,
			    howmany(end, CHUNK_SIZE) - at / CHUNK_SIZE);
	}
	free(w[0].map);
	free(w[1].map);
	return (stale);
}
