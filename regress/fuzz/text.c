/* Escaping: whatever goes in, and however it is cut, the result is plain. */

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "base/util.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	const size_t sizes[] = { 4 * len + 1, len / 2 + 1 };
	char *out;

	for (size_t i = 0; i < nitems(sizes); i++) {
		out = xcalloc(1, sizes[i]);
		if (text_escape(out, sizes[i], data, len, 0) != strlen(out) ||
		    !text_is_printable(out) || (i == 0 && strlen(out) < len))
			abort();
		free(out);
	}
	return (0);
}
