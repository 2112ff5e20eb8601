/* A ClientHello: once it is whole, more bytes change nothing. */

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "../../proxyd/edge/hello.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	struct hello whole, part;
	int all = hello_parse(&whole, data, len);
	int half = hello_parse(&part, data, len / 2);

	if (whole.name[whole.name_len] != '\0' || (half != 0 && half != all) ||
	    (half == 1 &&
		memcmp(part.name, whole.name, sizeof(part.name)) != 0))
		abort();
	return (0);
}
