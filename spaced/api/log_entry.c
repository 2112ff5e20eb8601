/* The audit process has masked and escaped what clients and guests wrote. */

#include <stdlib.h>
#include <string.h>

#include "base/buf.h"
#include "base/record.h"
#include "base/util.h"
#include "form.h"
#include "log_entry.h"

const char *const level_names[LEVELS] = { "debug", "info", "warn", "error" };

static enum level
level_of(const json_t *event)
{
	if (record_is(event, "event", "fail") ||
	    record_is(event, "event", "end") ||
	    json_is_false(json_object_get(event, "ok")))
		return (LEVEL_ERROR);
	if (record_is(event, "event", "refuse") ||
	    record_is(event, "event", "throttle") ||
	    record_is(event, "verdict", "deny"))
		return (LEVEL_WARN);
	return (LEVEL_INFO);
}

static void
add_word(struct buf *text, const char *before, const json_t *word)
{
	if (json_string_length(word) == 0)
		return;
	buf_add(text, before, text->len > 0 ? strlen(before) : 0);
	buf_add(text, json_string_value(word), json_string_length(word));
}

static json_t *
message_of(const json_t *event)
{
	static const char *const keys[] = { "event", "verdict", "method",
		"host", "path" };
	struct buf text = { 0 };
	json_t *word, *message;
	size_t i;

	for (i = 0; i < nitems(keys); i++)
		add_word(&text, " ", json_object_get(event, keys[i]));
	json_array_foreach(json_object_get(event, "argv"), i, word)
		add_word(&text, " ", word);
	add_word(&text, ": ", json_object_get(event, "reason"));
	buf_add(&text, "", 1);
	message = json_string((const char *)text.data);
	buf_free(&text);
	return (message);
}

/* E2B's fields are all strings.  The chain's own are left out. */
static json_t *
fields_of_event(json_t *event)
{
	static const char *const hidden[] = { "v", "time", "prev", "hash" };
	json_t *fields = json_object(), *value;
	const char *key;
	char *text;

	json_object_foreach(event, key, value) {
		if (json_is_string(value))
			json_object_set(fields, key, value);
		else if (!json_is_null(value)) {
			text = json_dumps(
			    value, JSON_COMPACT | JSON_ENCODE_ANY);
			json_object_set_new(fields, key, json_string(text));
			free(text);
		}
	}
	for (size_t i = 0; i < nitems(hidden); i++)
		json_object_del(fields, hidden[i]);
	return (fields);
}

json_t *
log_entry(const char *line, size_t len, int64_t *ms, enum level *level)
{
	json_t *event = json_loadb(line, len, 0, NULL), *entry = NULL;

	if (form_parse_time(record_text(event, "time"), ms) == 0) {
		*level = level_of(event);
		entry = json_pack("{ss ss so so}", "timestamp",
		    record_text(event, "time"), "level", level_names[*level],
		    "message", message_of(event), "fields",
		    fields_of_event(event));
	}
	json_decref(event);
	return (entry);
}
