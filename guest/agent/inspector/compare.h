#ifndef COMPARE_H
#define COMPARE_H

/* Finding the files that differ.  Side 0 is the earlier, and 1 the later. */

#include <sys/stat.h>

#include "unchanged.h"

/* A part of a sandbox's files.  A folder that a side lacks is NULL. */
struct tree {
	const char *path;     /* where a boot puts it; empty for the root */
	const char *shown[2]; /* its top, as programs see it */
	const char
	    *stored[2];	   /* the same on ext4, or an overlay's upper half */
	int has_one_image; /* so what neither side stores is the same */
	const struct unchanged *unchanged;
	const char *const *left_out; /* names at its top, up to a NULL */
};

struct change {
	const char *path, *name;
	const int *folders; /* that hold name, on each side */
	struct stat st[2];  /* with a mode of 0 where there is no such file */
	unsigned int aspects;
};

void compare_add(const struct tree *tree);

/*
 * In a worker: run fn for each change at or beneath a tidy path, a folder
 * before what is in it.  Anything that cannot be read ends the operation.
 */
void compare(const char *path, void (*fn)(const struct change *));

#endif
