/* The last failure.  Its text may quote the store: the engine escapes it. */

#include <stdarg.h>
#include <stdio.h>

#include "trouble.h"

static char text[1024];
static int is_outage;

int
trouble(const char *fmt, ...)
{
	va_list ap;

	va_start(ap, fmt);
	vsnprintf(text, sizeof(text), fmt, ap);
	va_end(ap);
	is_outage = 0;
	return (-1);
}

const char *
trouble_text(void)
{
	return (text);
}

void
trouble_blame_outage(void)
{
	is_outage = 1;
}

int
trouble_is_outage(void)
{
	return (is_outage);
}
