/* The last failure.  Its text may quote the store: the engine escapes it. */

#include <stdarg.h>
#include <stdio.h>

#include "trouble.h"

static char text[1024];
static enum blame blamed;

int
trouble(const char *fmt, ...)
{
	va_list ap;

	va_start(ap, fmt);
	vsnprintf(text, sizeof(text), fmt, ap);
	va_end(ap);
	blamed = BLAME_JOB;
	return (-1);
}

const char *
trouble_text(void)
{
	return (text);
}

int
trouble_blame(enum blame what)
{
	blamed = what;
	return (-1);
}

enum blame
trouble_blamed(void)
{
	return (blamed);
}
