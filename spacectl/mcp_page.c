/*
 * What the file tools make of a file's bytes: a page of text, or an edited
 * copy.  This runs confined, since the bytes are a guest's.  They come after a
 * line of numbers from mcp_file.c's scripts, and leave after a file_report.
 */

#include <sys/param.h>

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "base/units.h"
#include "base/util.h"
#include "mcp.h"

#define CHUNK	   (64 << 10)
#define HEADER_MAX 128

static int
read_stream(int from, struct buf *data, size_t limit)
{
	ssize_t n = 0;

	while (data->len <= limit &&
	    (n = read(from, buf_reserve(data, CHUNK), CHUNK)) > 0)
		data->len += n;
	return (n == -1 ? -1 : 0);
}

/* Takes "SUM SIZE NAME START END\n" off the front of data. */
static int
take_header(struct buf *data, struct file_report *report, uint64_t *end)
{
	uint64_t *const fields[] = { &report->version.sum,
		&report->version.size, &report->version.name, &report->start,
		end };
	char *line = (char *)data->data, *newline, *word;

	if (data->len == 0 ||
	    (newline = memchr(line, '\n', MIN(data->len, HEADER_MAX))) == NULL)
		return (-1);
	*newline = '\0';
	for (size_t i = 0; i < nitems(fields); i++)
		if ((word = strsep(&line, " ")) == NULL ||
		    units_parse_number(word, 0, INT64_MAX, fields[i]) == -1)
			return (-1);
	buf_drop(data, newline + 1 - (char *)data->data);
	return (0);
}

static int
send_report(int to, struct file_report *report, const void *data, size_t len)
{
	report->len = len;
	if (write_all(to, report, sizeof(*report)) == -1)
		return (-1);
	return (write_all(to, data, len));
}

/* A page ends with a line, or failing that with a character. */
static size_t
page_length(const unsigned char *data, size_t len)
{
	const unsigned char *newline;

	if (len <= MCP_OUTPUT_MAX)
		return (len);
	if ((newline = memrchr(data, '\n', MCP_OUTPUT_MAX)) != NULL)
		return (newline + 1 - data);
	return (clip_boundary(data, MCP_OUTPUT_MAX, -1));
}

static int
send_page(int to, struct file_report *report, struct buf *data, uint64_t end)
{
	static char escaped[4 * MCP_OUTPUT_MAX + 1];
	size_t wanted = MIN(data->len, end - MIN(end, report->start));
	size_t len = page_length(data->data, wanted), shown;
	const char *page = len > 0 ? (char *)data->data : "";
	json_t *text = json_stringn(page, len);

	shown = text_escape(
	    escaped, sizeof(escaped), page, len, TEXT_KEEP_LINES);
	report->stop = report->start + len;
	report->is_cut = len < wanted ||
	    report->stop < MIN(end, report->version.size);
	report->is_printable = shown == len;
	report->is_utf8 = text != NULL;
	json_decref(text);
	if (report->is_utf8)
		return (send_report(to, report, page, len));
	return (send_report(to, report, escaped, shown));
}

int
page_stream(int from, int to, const void *arg UNUSED)
{
	struct file_report report = { 0 };
	struct buf data = { 0 };
	uint64_t end;
	int rv = -1;

	if (read_stream(from, &data, HEADER_MAX + MCP_OUTPUT_MAX + 1) == 0 &&
	    take_header(&data, &report, &end) == 0)
		rv = send_page(to, &report, &data, end);
	buf_free(&data);
	return (rv);
}

/* Stops early if the result outgrows MCP_FILE_MAX. */
static uint64_t
replace(struct buf *result, const struct buf *data, const struct file_edit *e)
{
	const unsigned char *p = data->data, *end = p + data->len, *match;
	uint64_t count = 0;

	while (result->len <= MCP_FILE_MAX &&
	    (match = memmem(p, end - p, e->old, e->old_len)) != NULL) {
		/* A second match may overlap the first. */
		if (!e->all &&
		    memmem(match + 1, end - match - 1, e->old, e->old_len))
			return (2);
		buf_add(result, p, match - p);
		buf_add(result, e->new, e->new_len);
		p = match + e->old_len;
		count++;
	}
	buf_add(result, p, end - p);
	return (count);
}

int
edit_stream(int from, int to, const void *edit)
{
	struct buf data = { 0 }, result = { 0 };
	struct file_report report = { 0 };
	uint64_t end;
	int rv = -1;

	if (read_stream(from, &data, HEADER_MAX + MCP_FILE_MAX) == 0 &&
	    take_header(&data, &report, &end) == 0) {
		report.stop = data.len;
		if (data.len > 0)
			report.matches = replace(&result, &data, edit);
		report.is_cut = MAX(report.version.size, result.len) >
		    MCP_FILE_MAX;
		rv = send_report(
		    to, &report, result.data, report.is_cut ? 0 : result.len);
	}
	buf_free(&data);
	buf_free(&result);
	return (rv);
}
