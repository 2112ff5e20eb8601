#ifndef PATCH_H
#define PATCH_H

/* One file's part of a patch, as git apply takes it. */

#include <stddef.h>

enum { GIT_FILE = 0100644, GIT_PROGRAM = 0100755, GIT_LINK = 0120000 };

struct version {
	unsigned int mode; /* one of those, or 0 if there is no such file */
	const char *data;
	size_t len;
};

typedef void patch_fn(const void *data, size_t len);

/* Writes nothing if git would see no difference.  Returns 0 or -1. */
int patch_write(const char *name, const struct version *old,
    const struct version *new, patch_fn *output);

#endif
