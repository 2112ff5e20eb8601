/* A line of the audit log, as it is searched and made an entry of logs. */

#include <stdlib.h>

#include "../../spaced/api/log_entry.h"
#include "../../spaced/api/log_search.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	enum level level = LEVELS;
	const char *key;
	json_t *entry, *value;
	int64_t ms;

	log_search((const char *)data, len, "e = denied");
	if ((entry = log_entry((const char *)data, len, &ms, &level)) == NULL)
		return (0);

	/* The SDKs take nothing else. */
	if (level >= LEVELS ||
	    !json_is_string(json_object_get(entry, "message")))
		abort();
	json_object_foreach(json_object_get(entry, "fields"), key, value)
		if (!json_is_string(value))
			abort();
	json_decref(entry);
	return (0);
}
