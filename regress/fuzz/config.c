/* spaced.yaml: a config within its limits, or one printable error. */

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "config/config.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	char error[CONFIG_ERROR_SIZE];
	struct config *config;

	if ((config = config_parse("f", data, len, error)) == NULL) {
		if (strncmp(error, "f:", 2) != 0 || !text_is_printable(error))
			abort();
		return (0);
	}
	if (config->ntemplates == 0 || config->state_dir[0] != '/')
		abort();
	for (size_t i = 0; i < config->ntemplates; i++)
		if (!text_is_name(config->templates[i].image) ||
		    (config->limits.memory != LIMIT_AUTO &&
			config->templates[i].memory > config->limits.memory) ||
		    config->templates[i].nvolumes > VOLUMES_MAX)
			abort();
	config_free(config);
	return (0);
}
