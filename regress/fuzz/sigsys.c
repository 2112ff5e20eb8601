/* The kernel's record of a kill by seccomp. */

#include <stdlib.h>

#include "base/util.h"
#include "confine/sigsys.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	char *text = xasprintf("%.*s", (int)len, (const char *)data);
	struct sigsys record;

	if (sigsys_parse(text, &record) == 0 &&
	    (record.pid < 0 || record.call < 0))
		abort();
	free(text);
	return (0);
}
