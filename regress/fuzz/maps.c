/* Lines of /proc/PID/maps: a mapping that is accepted has a length. */

#include <stdlib.h>
#include <string.h>

#include "../../vmmd/saver/maps.h"

int LLVMFuzzerTestOneInput(const uint8_t *, size_t);

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	char *line = strndup((const char *)data, len);
	struct mapping m;

	if (line != NULL && maps_parse(line, &m) &&
	    m.address + m.len <= m.address)
		abort();
	free(line);
	return (0);
}
