/* Whatever a guest writes becomes printable lines that JSON can hold. */

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/record.h"
#include "core/transcript.h"

int LLVMFuzzerTestOneInput(const uint8_t *, size_t);

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	struct transcript t = { 0 };
	json_t *page, *line;
	size_t i, ends = 0;

	transcript_add(&t, data, len / 2);
	transcript_add(&t, data + len / 2, len - len / 2);
	transcript_say(&t, "the end");
	for (i = 0; i < len; i++)
		ends += data[i] == '\n';
	page = transcript_json(&t, 0, UINT64_MAX);
	json_array_foreach(page, i, line)
		if (strpbrk(record_text(line, "text"), "\033\r\n\b\177") !=
		    NULL)
			abort();
	if ((len < 65536 && json_array_size(page) <= ends) ||
	    strcmp(transcript_last(&t), "the end") != 0)
		abort();
	json_decref(page);
	transcript_free(&t);
	return (0);
}
