/* Sizes and durations: what is read can be written, and read again. */

#include <stdlib.h>

#include "base/units.h"
#include "base/util.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	char *text = xasprintf("%.*s", (int)len, (const char *)data);
	char out[UNITS_SIZE];
	uint64_t n, again;

	if (units_parse_size(text, &n) == 0 &&
	    (units_parse_size(units_format_size(out, n), &again) == -1 ||
		again < n - n / 16 || again > n + n / 16))
		abort();
	if (units_parse_duration(text, &n) == 0 &&
	    (units_parse_duration(units_format_duration(out, n), &again) ==
		    -1 ||
		again > n || again < n - n / 16))
		abort();
	free(text);
	return (0);
}
