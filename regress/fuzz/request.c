/* Requests on the control socket: a byte for the type, then the body. */

#include <stdlib.h>

#include "ipc/attr.h"
#include "proto/ctl.h"
#include "proto/schema.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	enum error_code code = 0;
	struct attrs list;

	if (len == 0)
		return (0);
	if (schema_check(data[0], data + 1, len - 1, &code) != NULL) {
		if (code == 0)
			abort();
		return (0);
	}

	/* The engine relies on these. */
	if (attrs_parse(&list, data + 1, len - 1) == -1 ||
	    (data[0] >= CTL_EXEC && data[0] < CTL_VOLUME_FILES &&
		attrs_count(&list, A_SANDBOX) != 1))
		abort();
	return (0);
}
