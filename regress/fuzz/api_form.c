/* The parts of an API request: queries, times, users, frames and fields. */

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "../../spaced/api/dialect.h"
#include "../../spaced/api/form.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

/* Whatever a failure says, it is one whole frame of JSON. */
static void
check_failure(const char *text)
{
	struct buf out = { 0 };
	json_t *value;

	dialect_add_failure(&out, DIALECT_STREAM, 400, text);
	out.data[0] = 0;
	if (dialect_next_frame(&out, SIZE_MAX) != (ssize_t)out.len ||
	    (value = json_loadb((char *)out.data + FRAME_HEADER,
		 out.len - FRAME_HEADER, 0, NULL)) == NULL)
		abort();
	json_decref(value);
	buf_free(&out);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	char *text = xasprintf("%.*s", (int)len, (const char *)data);
	json_t *value = json_loads(text, 0, NULL);
	struct buf in = { (unsigned char *)data, len };
	const char *wanted;
	char boundary[71];
	int64_t ms;

	form_check(value, "s:s n:n b:b o:o m:m list:l", &wanted);
	if (form_count_values(data, len) <=
	    json_array_size(value) + json_object_size(value))
		abort();
	json_decref(value);
	json_decref(form_parse_query(text));
	free(form_parse_user(text));
	form_parse_time(text, &ms);
	form_is_type(text, "multipart/form-data");
	if ((form_parse_boundary(text, boundary, sizeof(boundary) - 1) == 0 &&
		strstr(text, boundary) == NULL) ||
	    dialect_next_frame(&in, 1000) > (ssize_t)len)
		abort();
	check_failure(text);
	form_unescape(text);
	free(text);
	return (0);
}
