/* The engine's root is in the state folder, so "/" is what to measure. */

#include <fcntl.h>

#include "base/units.h"
#include "base/util.h"
#include "core/hostdisk.h"
#include "core/settings.h"

struct space
hostdisk_measure(void)
{
	static int root = -1;
	struct space space;

	if (root == -1 && (root = open("/", O_PATH | O_CLOEXEC)) == -1)
		fatal("state_dir");

	/* A file system that cannot be measured cannot be written either. */
	if (space_measure(root, &space) == -1)
		space = (struct space){ 0, 0, MIB };
	return (space);
}

static const struct error *
lacks(uint64_t bytes, int in_reserve)
{
	char a[UNITS_SIZE], b[UNITS_SIZE], c[UNITS_SIZE];
	struct space space = hostdisk_measure();

	if (in_reserve)
		space.reserve /= 2;
	if (space.free >= space.reserve + bytes)
		return (NULL);
	return (error_new(ERROR_LIMIT,
	    "the host's disk is full: %s is free, and this needs %s, of which "
	    "%s is the reserve for running sandboxes; destroy a sandbox, "
	    "forget a snapshot or free space for state_dir",
	    units_format_size(a, space.free),
	    units_format_size(b, space.reserve + bytes),
	    units_format_size(c, space.reserve)));
}

const struct error *
hostdisk_lacks(uint64_t bytes)
{
	return (lacks(bytes, 0));
}

const struct error *
hostdisk_lacks_rescue(uint64_t bytes)
{
	return (lacks(bytes, 1));
}
