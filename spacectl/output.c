/* Tables and JSON.  Any string may have come from a guest. */

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/record.h"
#include "base/text.h"
#include "base/util.h"
#include "output.h"

#define COLUMN_GAP 2
#define COLUMN_MAX 64 /* a wider cell shifts only its own row */

char *
output_escape(const void *text, size_t len, int flags)
{
	char *escaped = xreallocarray(NULL, len + 1, 4);

	len = text_escape(escaped, 4 * len + 1, text, len, flags);
	return (xreallocarray(escaped, len + 1, 1));
}

void
table_add(struct table *t, const char *fmt, ...)
{
	va_list ap;
	char *text;
	int len;

	va_start(ap, fmt);
	if ((len = vasprintf(&text, fmt, ap)) == -1)
		fatalx("out of memory");
	va_end(ap);
	/* Double at each power of two. */
	if ((t->count & (t->count - 1)) == 0)
		t->cells = xreallocarray(
		    t->cells, 2 * t->count, sizeof(*t->cells));
	t->cells[t->count++] = output_escape(text, len, 0);
	free(text);
}

void
table_add_age(struct table *t, const char *created)
{
	char text[UNITS_SIZE] = "-";
	struct tm tm = { 0 };
	int64_t seconds;

	if (strptime(created, "%Y-%m-%dT%H:%M:%S", &tm) != NULL) {
		seconds = wall_ms() / 1000 - timegm(&tm);
		units_format_duration(
		    text, seconds > 0 ? seconds * 1000 : 1000);
	}
	table_add(t, "%s", text);
}

struct table
table_with_heading(const char *words)
{
	struct table t = { 0 };

	for (int len; *words != '\0'; words += len + (words[len] == ' ')) {
		len = strcspn(words, " ");
		table_add(&t, "%.*s", len, words);
	}
	t.columns = t.count;
	return (t);
}

/* In characters, not bytes. */
static int
width(const char *s)
{
	int n = 0;

	for (; *s != '\0' && n < COLUMN_MAX; s++)
		n += (*s & 0xc0) != 0x80;
	return (n);
}

void
table_print(struct table *t)
{
	int *widths = xcalloc(t->columns, sizeof(*widths)), pad = 0;

	for (size_t i = 0; i < t->count; i++)
		if (width(t->cells[i]) > widths[i % t->columns])
			widths[i % t->columns] = width(t->cells[i]);
	for (size_t i = 0; i < t->count; i++) {
		if (*t->cells[i] != '\0') {
			printf("%*s%s", pad, "", t->cells[i]);
			pad = 0;
		}
		pad += widths[i % t->columns] - width(t->cells[i]) + COLUMN_GAP;
		if ((i + 1) % t->columns == 0) {
			putchar('\n');
			pad = 0;
		}
		free(t->cells[i]);
	}
	free(t->cells);
	free(widths);
	*t = (struct table){ t->columns };
}

void
output_json(const json_t *json)
{
	/* In ASCII, since JSON lets a terminal's 8-bit controls through. */
	json_dumpf(json, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII);
	putchar('\n');
}

void
output_id(const json_t *object)
{
	printf("%s\n", field_text(object, "id"));
}

void
output_ids(const json_t *list)
{
	const json_t *object;
	size_t i;

	json_array_foreach(list, i, object)
		output_id(object);
}

int
output_flush(void)
{
	if (fflush(stdout) == 0 && !ferror(stdout))
		return (0);
	log_warn("standard output");
	clearerr(stdout);
	return (-1);
}

const char *
field_text(const json_t *object, const char *key)
{
	return (record_text_or(object, key, "-"));
}

const char *
field_size(char dst[UNITS_SIZE], const json_t *object, const char *key)
{
	return (units_format_size(dst, record_number(object, key)));
}

const char *
field_stored(const json_t *object)
{
	if (json_is_string(json_object_get(object, "store_error")))
		return (field_text(object, "store_error"));
	return (record_flag(object, "stored") ? "yes" : "no");
}
