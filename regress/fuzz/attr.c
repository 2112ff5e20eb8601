/* Attribute lists: one that is accepted can be rebuilt exactly. */

#include <stdlib.h>
#include <string.h>

#include "ipc/attr.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	struct buf copy = { 0 };
	struct attrs list;

	if (len == 0 || attrs_parse(&list, data, len) == -1)
		return (0);
	ATTR_FOREACH(a, &list, 0)
		if ((a.key & ~0xffffU) == ATTR_STRING)
			attr_add_string(&copy, a.key, a.value);
		else
			attr_add(&copy, a.key, a.value, a.len);
	if (copy.len != len || memcmp(copy.data, data, len) != 0)
		abort();
	buf_free(&copy);
	return (0);
}
