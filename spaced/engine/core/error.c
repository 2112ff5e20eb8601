/* Errors, and when they are freed. */

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "ipc/peer.h"
#include "core/error.h"

static struct error **live; /* the errors made in this turn of the loop */
static size_t nlive;

static struct error *
allocate(enum error_code code, const char *text)
{
	struct error *error = xcalloc(1, sizeof(*error) + strlen(text) + 1);

	error->code = code;
	memcpy(error->text, text, strlen(text));
	return (error);
}

static void
free_live(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	while (nlive > 0)
		free(live[--nlive]);
}

const struct error *
error_new(enum error_code code, const char *fmt, ...)
{
	static struct event *next_turn;
	char text[PEER_TEXT_MAX];
	va_list ap;

	va_start(ap, fmt);
	vsnprintf(text, sizeof(text), fmt, ap);
	va_end(ap);
	if (next_turn == NULL)
		next_turn = loop_timer(free_live, NULL);
	event_active(next_turn, EV_TIMEOUT, 0);
	live = xreallocarray(live, nlive + 1, sizeof(struct error *));
	return (live[nlive++] = allocate(code, text));
}

const struct error *
error_wrap(const struct error *cause, const char *fmt, ...)
{
	enum error_code code = cause->code;
	char what[PEER_TEXT_MAX];
	va_list ap;

	va_start(ap, fmt);
	vsnprintf(what, sizeof(what), fmt, ap);
	va_end(ap);
	if (code == ERROR_LIMIT)
		code = ERROR_NO_ROOM;
	else if (code == ERROR_DENIED || code == ERROR_NO_SANDBOX ||
	    code == ERROR_NOT_FOUND)
		code = ERROR_FAILED;
	return (error_new(code, "%s: %s", what, cause->text));
}

void
error_keep(struct error **first, const struct error *error)
{
	if (*first == NULL && error != NULL)
		*first = allocate(error->code, error->text);
}

int
error_is(const struct error *error, enum error_code code)
{
	return (error != NULL && error->code == code);
}
