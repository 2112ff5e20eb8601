/* What a VMM may write on its control socket. */

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "../../vmmd/monitor/qmp.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	char text[QMP_TEXT_SIZE];
	struct buf in = { 0 };

	buf_add(&in, data, len);
	if (qmp_parse(&in, 1, text) != QMP_MORE &&
	    memchr(text, '\0', sizeof(text)) == NULL)
		abort();
	buf_free(&in);
	return (0);
}
