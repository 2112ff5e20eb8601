/*
 * People search for what they see, so a search reads a line's values and not
 * its JSON, whose keys would match too much and whose escapes too little.
 */

#include <stdlib.h>
#include <string.h>

#include "base/buf.h"
#include "base/record.h"
#include "base/util.h"
#include "log_search.h"

/* Adds a line for each value within this one; with a key, as "key=value". */
static void
add_values(struct buf *text, const char *key, json_t *value)
{
	const char *own_key;
	json_t *item;
	char *dumped;
	size_t i;

	json_array_foreach(value, i, item)
		add_values(text, key, item);
	json_object_foreach(value, own_key, item)
		add_values(text, key != NULL ? own_key : NULL, item);
	if (json_is_array(value) || json_is_object(value) ||
	    json_is_null(value))
		return;
	buf_add_text(text, "\n");
	if (key != NULL) {
		buf_add_text(text, key);
		buf_add_text(text, "=");
	}
	if (json_is_string(value))
		buf_add_text(text, json_string_value(value));
	else if ((dumped = json_dumps(value, JSON_ENCODE_ANY)) != NULL) {
		buf_add_text(text, dumped);
		free(dumped);
	}
}

static void
add_request(struct buf *text, const json_t *event)
{
	const char *host = record_text(event, "host");
	const char *path = record_text(event, "path");
	const char *query = record_text(event, "query");
	char *shown;

	if (record_is(event, "verdict", "deny"))
		buf_add_text(text, "\ndenied");
	else if (record_is(event, "verdict", "allow"))
		buf_add_text(text, "\nallowed");
	if (*host == '\0')
		return;

	/* A usual port is not shown. */
	shown = xasprintf("\n%s%s?%s\n%s:%lld%s?%s", host, path, query, host,
	    (long long)record_number(event, "port"), path, query);
	buf_add_text(text, shown);
	free(shown);
}

static int
has_word(json_t *event, const char *word)
{
	struct buf text = { 0 };
	int found;

	add_values(&text, strchr(word, '=') != NULL ? "" : NULL, event);
	add_request(&text, event);
	buf_add(&text, "", 1);
	found = strcasestr((char *)text.data, word) != NULL;
	buf_free(&text);
	return (found);
}

int
log_search(const char *line, size_t len, const char *search)
{
	char *words, *rest, *word;
	json_t *event;
	int found = 1;

	if (*search == '\0')
		return (1);
	if ((event = json_loadb(line, len, JSON_ALLOW_NUL, NULL)) == NULL)
		return (0);

	/* Any short run of digits is in some line's hashes. */
	json_object_del(event, "prev");
	json_object_del(event, "hash");
	words = rest = xstrdup(search);
	while (found && (word = strsep(&rest, " \"")) != NULL)
		found = *word == '\0' || has_word(event, word);
	free(words);
	json_decref(event);
	return (found);
}
