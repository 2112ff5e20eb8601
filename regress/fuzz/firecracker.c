/* What Firecracker may write on its control socket. */

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "../../vmmd/monitor/answer.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	char text[ANSWER_TEXT_SIZE];
	struct buf in = { 0 };

	buf_add(&in, data, len);
	if (answer_parse(&in, text) == ANSWER_ERROR &&
	    memchr(text, '\0', sizeof(text)) == NULL)
		abort();
	buf_free(&in);
	return (0);
}
