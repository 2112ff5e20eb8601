/* The input as a line of the audit log, as an event and as a head file. */

#include <sys/mman.h>

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "../../spaced/audit/head.h"
#include "../../spaced/audit/verify.h"

/* Any event that is accepted makes one sound line, of a size that is served. */
static void
try_event(const uint8_t *data, size_t len)
{
	struct verify v = { 1, link_origin() };
	struct buf out = { 0 };
	json_t *event;

	if (len > AUDIT_EVENT_MAX || (event = line_event(data, len)) == NULL)
		return;
	line_format(&out, &v.end, 0, event);
	json_decref(event);
	if (out.len > AUDIT_LINES_MAX ||
	    memchr(out.data, '\n', out.len - 1) != NULL ||
	    verify_line(&v, (char *)out.data, out.len) != 0 ||
	    verify_finish(&v) != 0 ||
	    (event = json_loadb((char *)out.data, out.len,
		 JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, NULL)) == NULL)
		abort();
	json_decref(event);
	buf_free(&out);
}

static void
try_head(const uint8_t *data, size_t len)
{
	int fd = memfd_create("head", 0);
	struct head head, again;

	/* Another version is fatal by design. */
	if (write_all(fd, "1 ", 2) == -1 || write_all(fd, data, len) == -1)
		abort();
	if (head_read(fd, &head) == 0 &&
	    (head_write(fd, &head) == -1 || head_read(fd, &again) == -1 ||
		again.size != head.size || again.last.seq != head.last.seq))
		abort();
	close(fd);
}

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

int
LLVMFuzzerInitialize(int *argc UNUSED, char ***argv UNUSED)
{
	line_init();
	return (0);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	static const struct audit_read filter = { .client = "a",
		.sandbox = "1" };
	struct line line;

	if (line_parse(&line, (const char *)data, len) == 0) {
		line_is_intact(&line);
		line_matches(&line, &filter);
	}
	try_event(data, len);
	try_head(data, len);
	return (0);
}
