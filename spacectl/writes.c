/* Naming outside writes.  The daemon has made a guest's text printable. */

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/buf.h"
#include "base/record.h"
#include "base/util.h"
#include "output.h"
#include "writes.h"

#define STAYS "not undone, since it is outside the sandbox: "

char *
write_describe(const json_t *write)
{
	int64_t port = record_number(write, "port");
	int64_t count = record_number(write, "count");
	const char *path = record_text(write, "path");
	char suffix[32] = "", times[48] = "";

	if (port != 0 && (*path == '\0' || (port != 443 && port != 80)))
		snprintf(suffix, sizeof(suffix), ":%" PRId64, port);
	if (count > 1)
		snprintf(times, sizeof(times), " (%" PRId64 " times)", count);
	return (xasprintf("%s %s%s%s%s", field_text(write, "method"),
	    field_text(write, "host"), suffix, path, times));
}

char *
writes_describe(const json_t *answer)
{
	struct buf text = { 0 };
	const json_t *write;
	char *line;
	size_t i;

	json_array_foreach(json_object_get(answer, "writes"), i, write) {
		line = write_describe(write);
		buf_add_text(&text, "\n" STAYS);
		buf_add_text(&text, line);
		free(line);
	}
	buf_add(&text, "", 1);
	line = xstrdup((const char *)text.data);
	buf_free(&text);
	return (line);
}

void
writes_warn(const json_t *answer)
{
	const json_t *write;
	char *line;
	size_t i;

	fflush(stdout);
	json_array_foreach(json_object_get(answer, "writes"), i, write) {
		log_warnx(STAYS "%s", line = write_describe(write));
		free(line);
	}
}
