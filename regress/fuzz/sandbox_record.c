/* A sandbox's record, as another node wrote it: if taken, it can be kept. */

#include <stdlib.h>

#include "base/util.h"

#include "sandbox/record.h"

int LLVMFuzzerTestOneInput(const uint8_t *, size_t);
void __wrap_log_warnx(const char *, ...);

/* Most inputs are refused, each with a line. */
void
__wrap_log_warnx(const char *fmt UNUSED, ...)
{
}

/* Returns the record that the engine would store, or NULL if it refuses. */
static json_t *
take(json_t *record)
{
	struct sandbox *sb;

	if ((sb = sandbox_import("100000000001", record, &(struct buf){ 0 })) ==
	    NULL)
		return (NULL);
	if ((record = sandbox_record(sb)) == NULL)
		abort();
	sandbox_free(sb);
	return (record);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	json_t *record = json_loadb((const char *)data, len, 0, NULL);
	json_t *kept = take(record), *again;

	if (kept != NULL) {
		if (!json_equal(kept, again = take(kept)))
			abort();
		json_decref(again);
	}
	json_decref(kept);
	json_decref(record);
	return (0);
}
