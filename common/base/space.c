/* Measuring free space.  A caller's seccomp list needs fstatfs. */

#include <sys/param.h>
#include <sys/vfs.h>

#include "base/space.h"
#include "base/util.h"

/* The reserve is this share of the file system, up to what a big one needs. */
#define RESERVE_SHARE 16
#define RESERVE_MAX   (2 * GIB)

int
space_measure(int fd, struct space *space)
{
	struct statfs fs;

	if (fstatfs(fd, &fs) == -1)
		return (-1);
	space->size = (uint64_t)fs.f_blocks * fs.f_frsize;
	space->free = (uint64_t)fs.f_bavail * fs.f_frsize;
	space->reserve = MIN(space->size / RESERVE_SHARE, RESERVE_MAX);
	return (0);
}
