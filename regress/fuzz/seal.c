/* Sealed objects: no forgery opens, and what does is bounded as it unpacks. */

#include <stdlib.h>
#include <string.h>

#include "../../spaced/courier/seal.h"

#define UNPACKED_MAX 65536

int LLVMFuzzerTestOneInput(const uint8_t *, size_t);

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	struct buf sealed = { 0 }, out = { 0 };
	static int is_ready;

	if (!is_ready)
		seal_init("key", 3);
	is_ready = 1;
	if (unseal(&out, "name", data, len) == 0)
		abort();

	seal(&sealed, "name", data, len);
	unseal_packed(&out, "name", sealed.data, sealed.len, UNPACKED_MAX);
	if (out.len > UNPACKED_MAX)
		abort();

	sealed.data[(len > 0 ? data[0] : 0) % sealed.len] ^= 1;
	if (unseal(&out, "name", sealed.data, sealed.len) == 0)
		abort();
	buf_free(&sealed);
	buf_free(&out);
	return (0);
}
