/* Masking by shape: no text may keep a later argument's secret unmarked. */

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "core/mask_pattern.h"

#define SECRET "hunter2"
#define LAST   "\0x\0--password=" SECRET

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	size_t whole = len + sizeof(LAST) - 1;
	unsigned char *marks = xcalloc(whole, 1);
	char *text = xcalloc(whole, 1);

	/* Alone first, so that reading past its end is caught. */
	mask_pattern_mark((const char *)data, marks + whole - len, len);

	memset(marks, 0, whole);
	memcpy(mempcpy(text, data, len), LAST, sizeof(LAST) - 1);
	mask_pattern_mark(text, marks, whole);
	for (size_t i = whole - strlen(SECRET); i < whole; i++)
		if (!marks[i])
			abort();
	free(text);
	free(marks);
	return (0);
}
