/*
 * A command's output, cut down to what a model can take.  This runs confined,
 * since the bytes are a guest's.
 */

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "base/util.h"
#include "mcp.h"

#define HALF	      (MCP_OUTPUT_MAX / 2)
#define CHUNK	      (64 << 10)
#define CHARACTER_MAX 4

size_t
clip_boundary(const unsigned char *data, size_t at, int step)
{
	for (int i = 1; i < CHARACTER_MAX && (data[at] & 0xc0) == 0x80; i++)
		at += step;
	return (at);
}

static int
write_text(int to, const void *data, size_t len)
{
	static char text[4 * MCP_OUTPUT_MAX + 1];

	return (write_all(to, text,
	    text_escape(text, sizeof(text), data, len, TEXT_KEEP_LINES)));
}

static int
write_ends(int to, const struct buf *head, const struct buf *tail, uint64_t all)
{
	size_t end = clip_boundary(head->data, HALF, -1);
	size_t start = clip_boundary(tail->data, 0, 1);
	char note[64];

	snprintf(note, sizeof(note), "\n[%" PRIu64 CLIP_NOTE_END,
	    all - end - (tail->len - start));
	if (write_text(to, head->data, end) == -1 ||
	    write_text(to, note, strlen(note)) == -1)
		return (-1);
	return (write_text(to, tail->data + start, tail->len - start));
}

int
clip_stream(int from, int to, const void *arg UNUSED)
{
	struct buf head = { 0 }, tail = { 0 };
	uint64_t all = 0;
	void *chunk;
	ssize_t n;
	int rv;

	while ((n = read(from, chunk = buf_reserve(&tail, CHUNK), CHUNK)) > 0) {
		if (head.len < MCP_OUTPUT_MAX)
			buf_add(&head, chunk, n);
		all += n;
		if ((tail.len += n) > HALF)
			buf_drop(&tail, tail.len - HALF);
	}
	if (n == -1)
		rv = -1;
	else if (all <= MCP_OUTPUT_MAX)
		rv = write_text(to, head.data, head.len);
	else
		rv = write_ends(to, &head, &tail, all);
	buf_free(&head);
	buf_free(&tail);
	return (rv);
}
