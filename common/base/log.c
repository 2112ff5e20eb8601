/*
 * Logging.  A line is one write to standard error, which the parent points at
 * the system log when it detaches, so no confined process has to open anything.
 */

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <syslog.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"

#define LINE_SIZE 2048

static const char *log_name = "spaced";
static int flags;

void
log_init(const char *name, int new_flags)
{
	log_name = name;
	flags = new_flags;
}

int
log_flags(void)
{
	return (flags);
}

PRINTF_LIKE(3, 0)
static void
emit(int priority, int with_errno, const char *fmt, va_list ap)
{
	char raw[LINE_SIZE], line[LINE_SIZE];
	int saved_errno = errno;
	size_t len = 0;

	vsnprintf(raw, sizeof(raw), fmt, ap);
	if (with_errno) {
		len = strlen(raw);
		snprintf(raw + len, sizeof(raw) - len, ": %s",
		    strerror(saved_errno));
	}
	if (flags & LOG_F_SYSLOG)
		len = snprintf(line, sizeof(line),
		    "<%d>%.32s: ", LOG_DAEMON | priority, log_name);
	else
		len = snprintf(line, sizeof(line), "%.32s: ", log_name);
	len += text_escape(
	    line + len, sizeof(line) - len - 1, raw, strlen(raw), 0);
	line[len++] = '\n';
	while (write(STDERR_FILENO, line, len) == -1 && errno == EINTR)
		continue;
	errno = saved_errno;
}

#define EMIT(priority, with_errno)                   \
	do {                                         \
		va_list ap;                          \
		va_start(ap, fmt);                   \
		emit(priority, with_errno, fmt, ap); \
		va_end(ap);                          \
	} while (0)

void
log_debug(const char *fmt, ...)
{
	if (flags & LOG_F_VERBOSE)
		EMIT(LOG_DEBUG, 0);
}

void
log_info(const char *fmt, ...)
{
	EMIT(LOG_INFO, 0);
}

void
log_warn(const char *fmt, ...)
{
	EMIT(LOG_WARNING, 1);
}

void
log_warnx(const char *fmt, ...)
{
	EMIT(LOG_WARNING, 0);
}

void
fatal(const char *fmt, ...)
{
	EMIT(LOG_CRIT, 1);
	_exit(1);
}

void
fatalx(const char *fmt, ...)
{
	EMIT(LOG_CRIT, 0);
	_exit(1);
}
