/* A reference that parses is just its parts. */

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "proto/build.h"

int LLVMFuzzerTestOneInput(const uint8_t *, size_t);

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	char *text = strndup((const char *)data, len), *again;
	struct reference r;

	if (reference_parse(&r, text) == 0) {
		again = xasprintf("%s%s%s%s", r.has_prefix ? BUILT_PREFIX : "",
		    r.name, r.tag[0] != '\0' ? ":" : "", r.tag);
		if (strcmp(again, text) != 0 || !text_is_name(r.name))
			abort();
		free(again);
	}
	free(text);
	return (0);
}
