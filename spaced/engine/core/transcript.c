/* Transcripts.  A guest's bytes are cut at newlines, and not otherwise read. */

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "base/util.h"
#include "core/transcript.h"
#include "core/value.h"

#define WIDTH_MAX 4096 /* bytes; a longer line is folded */
#define PAGE_MAX  MIB  /* bytes of text in one answer */

struct line {
	int64_t time;
	size_t at; /* in the text */
};

static size_t
count_lines(const struct transcript *t)
{
	return (t->lines.len / sizeof(struct line));
}

static struct line
line_at(const struct transcript *t, size_t i)
{
	struct line line;

	memcpy(&line, t->lines.data + i * sizeof(line), sizeof(line));
	return (line);
}

size_t
transcript_size(const struct transcript *t)
{
	return (t->text.len + t->lines.len);
}

static void
add_line(struct transcript *t, const void *bytes, size_t len)
{
	const struct line line = { wall_ms(), t->text.len };
	char *text = buf_reserve(&t->text, 4 * len + 1);

	t->text.len +=
	    text_escape(text, 4 * len + 1, bytes, len, TEXT_KEEP_LINES) + 1;
	buf_add(&t->lines, &line, sizeof(line));
}

static void
end_line(struct transcript *t)
{
	add_line(t, t->unended.data, t->unended.len);
	buf_drop(&t->unended, t->unended.len);
}

void
transcript_add(struct transcript *t, const void *bytes, size_t len)
{
	const char *p = bytes;

	for (size_t i = 0; i < len && transcript_size(t) < TRANSCRIPT_MAX;
	     i++) {
		if (p[i] == '\n' || t->unended.len == WIDTH_MAX)
			end_line(t);
		if (p[i] != '\n')
			buf_add(&t->unended, p + i, 1);
	}
}

void
transcript_say(struct transcript *t, const char *fmt, ...)
{
	char text[WIDTH_MAX];
	va_list ap;

	va_start(ap, fmt);
	vsnprintf(text, sizeof(text), fmt, ap);
	va_end(ap);
	if (t->unended.len > 0)
		end_line(t);
	add_line(t, text, strlen(text));
}

const char *
transcript_last(const struct transcript *t)
{
	size_t n = count_lines(t);

	return (n > 0 ? (const char *)t->text.data + line_at(t, n - 1).at : "");
}

json_t *
transcript_json(const struct transcript *t, uint64_t after, uint64_t count)
{
	json_t *page = json_array();
	struct line line;

	for (size_t i = after; i < count_lines(t) && i - after < count; i++) {
		if ((line = line_at(t, i)).at - line_at(t, after).at > PAGE_MAX)
			break;
		json_array_append_new(page,
		    json_pack("{so ss}", "time", json_time(line.time), "text",
			t->text.data + line.at));
	}
	return (page);
}

void
transcript_free(struct transcript *t)
{
	buf_free(&t->text);
	buf_free(&t->lines);
	buf_free(&t->unended);
}
