/* Finding what was done to a log.  Unprivileged; the file is not trusted. */

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "verify.h"

PRINTF_LIKE(3, 4)
static int
fault(struct verify *v, uint64_t line, const char *fmt, ...)
{
	va_list ap;
	int len;

	len = snprintf(v->verdict, sizeof(v->verdict),
	    "line %" PRIu64 " of the audit log ", line);
	va_start(ap, fmt);
	vsnprintf(v->verdict + len, sizeof(v->verdict) - len, fmt, ap);
	va_end(ap);
	v->failed = 1;
	return (-1);
}

int
verify_line(void *arg, const char *text, size_t len)
{
	struct verify *v = arg;
	uint64_t seq = v->first + v->lines, n = ++v->lines;
	struct line line;

	if (text[len - 1] != '\n')
		return (fault(v, n, "was cut off"));
	if (line_parse(&line, text, len) == -1 || !line_is_intact(&line))
		return (fault(v, n, "was changed"));
	if (line.seq != seq)
		return (fault(v, n,
		    "has seq %" PRIu64 " in place of %" PRIu64
		    ": lines were %s or reordered",
		    line.seq, seq, line.seq > seq ? "removed" : "added"));
	if (n > 1 && !line_follows(&line, &v->last))
		return (fault(
		    v, n - 1, "was changed: the next line names another hash"));
	if (line.seq > v->end.seq)
		return (fault(v, n, "was added by someone else"));
	v->last = link_after(&line);
	return (0);
}

int
verify_finish(struct verify *v)
{
	if (v->failed)
		return (-1);
	if (v->first + v->lines <= v->end.seq)
		return (fault(v, v->lines + 1,
		    "is missing: the tail was cut off, from seq %" PRIu64
		    " to %" PRIu64,
		    v->first + v->lines, v->end.seq));
	if (v->lines > 0 && memcmp(v->last.hash, v->end.hash, HASH_LEN) != 0)
		return (fault(v, v->lines,
		    "was changed: its hash is not the one that was written"));
	if (v->lines == 0)
		snprintf(v->verdict, sizeof(v->verdict),
		    "the audit log is empty; it will begin with seq %" PRIu64,
		    v->first);
	else
		snprintf(v->verdict, sizeof(v->verdict),
		    "the audit log is intact: seq %" PRIu64 " to %" PRIu64
		    ", hash %.*s",
		    v->first, v->end.seq, HASH_LEN, v->end.hash);
	return (0);
}
