/* Reading the members of a JSON object. */

#include <stdlib.h>
#include <string.h>

#include "base/record.h"

const char *
record_text_or(const json_t *record, const char *key, const char *otherwise)
{
	const char *text = json_string_value(json_object_get(record, key));

	return (text != NULL ? text : otherwise);
}

const char *
record_text(const json_t *record, const char *key)
{
	return (record_text_or(record, key, ""));
}

int
record_is(const json_t *record, const char *key, const char *text)
{
	return (strcmp(record_text(record, key), text) == 0);
}

int
record_list_has(const json_t *list, const char *text)
{
	const json_t *item;
	size_t i;

	json_array_foreach(list, i, item)
		if (json_is_string(item) &&
		    strcmp(json_string_value(item), text) == 0)
			return (1);
	return (0);
}

void
record_copy(char *dst, size_t size, const json_t *record, const char *key)
{
	const char *text = record_text(record, key);
	size_t len = strnlen(text, size - 1);

	/* jansson refuses a string that ends in half a UTF-8 character. */
	while (len > 0 && (text[len] & 0xc0) == 0x80)
		len--;
	memcpy(dst, text, len);
	dst[len] = '\0';
}

int64_t
record_number_or(const json_t *record, const char *key, int64_t otherwise)
{
	const json_t *value = json_object_get(record, key);

	return (json_is_integer(value) ? json_integer_value(value) : otherwise);
}

int64_t
record_number(const json_t *record, const char *key)
{
	return (record_number_or(record, key, 0));
}

uint64_t
record_hex(const json_t *record, const char *key)
{
	return (strtoull(record_text(record, key), NULL, 16));
}

int
record_flag(const json_t *record, const char *key)
{
	return (json_is_true(json_object_get(record, key)));
}
