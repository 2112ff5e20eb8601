#ifndef RECORD_H
#define RECORD_H

/* Members of JSON objects; "" or 0 where there is none of that type. */

#include <stdint.h>
#include <string.h>

#include <jansson.h>

static inline const char *
text_of(const json_t *object, const char *key)
{
	const char *text = json_string_value(json_object_get(object, key));

	return (text != NULL ? text : "");
}

static inline int
has_text(const json_t *object, const char *key, const char *text)
{
	return (strcmp(text_of(object, key), text) == 0);
}

static inline int64_t
number_of(const json_t *object, const char *key)
{
	return (json_integer_value(json_object_get(object, key)));
}

static inline int
flag_of(const json_t *object, const char *key)
{
	return (json_is_true(json_object_get(object, key)));
}

#endif
