/* The settings that an imported image gives the agent. */

#include <stdint.h>
#include <stdlib.h>

#include "../../guest/agent/image.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	struct attrs environment, checked;

	if (image_parse((const char *)data, len) == -1)
		return (0);
	environment = image_environment();
	if (attrs_parse(&checked, environment.data, environment.len) == -1 ||
	    (image_cwd() != NULL && *image_cwd() != '/'))
		abort();
	return (0);
}
