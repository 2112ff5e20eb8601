#ifndef LINK_H
#define LINK_H

/*
 * The connection to a VMM's control socket.  Each call returns NULL or what
 * went wrong, and then the link is closed, to be dialled again.
 */

#include <stdint.h>

#include "base/buf.h"

struct link {
	const char *name; /* the VMM's */
	int fd;		  /* or -1 */
	struct buf in;
	struct event *readable; /* optional; it is freed when fd is closed */
};

const char *link_dial(struct link *link);
const char *link_write(struct link *link, const char *text);

/* Add to link->in, by a time of monotonic_ms(). */
const char *link_read(struct link *link, int64_t deadline);
const char *link_fail(struct link *link, const char *why);

#endif
