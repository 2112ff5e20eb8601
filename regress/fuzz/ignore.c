/* The input is a path, a NUL, and a .dockerignore. */

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "../../spacectl/ignore.h"

int LLVMFuzzerTestOneInput(const uint8_t *, size_t);

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	char *path = memcpy(xcalloc(len + 2, 1), data, len);
	char *child = xasprintf("%s/child", path);
	struct ignore ignore = { 0 };

	ignore_parse(&ignore, path + strlen(path) + 1);

	/* A folder that is passed over must hold nothing that is wanted. */
	if (ignore_matches(&ignore, path) && !ignore_may_spare(&ignore, path) &&
	    !ignore_matches(&ignore, child))
		abort();
	ignore_free(&ignore);
	free(child);
	free(path);
	return (0);
}
