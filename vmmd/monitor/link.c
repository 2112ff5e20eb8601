/* A VMM's control socket.  No call waits for longer than it is told to. */

#include <sys/socket.h>
#include <sys/un.h>

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "proto/monitor.h"
#include "link.h"

#define READ_SIZE 4096

const char *
link_fail(struct link *link, const char *why)
{
	static char error[640];

	snprintf(error, sizeof(error), "%s: %s", link->name, why);
	loop_free(&link->readable);
	fd_close(&link->fd);
	buf_free(&link->in);
	return (error);
}

const char *
link_dial(struct link *link)
{
	const struct sockaddr_un sun = { AF_UNIX, MONITOR_CONTROL_PATH };

	if ((link->fd = socket(AF_UNIX,
		 SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) == -1 ||
	    connect(link->fd, (const struct sockaddr *)&sun, sizeof(sun)) == -1)
		return (link_fail(link, strerror(errno)));
	return (NULL);
}

const char *
link_write(struct link *link, const char *text)
{
	if (write_all(link->fd, text, strlen(text)) == -1)
		return (link_fail(link, strerror(errno)));
	return (NULL);
}

const char *
link_read(struct link *link, int64_t deadline)
{
	struct pollfd readable = { link->fd, POLLIN };
	int64_t left = deadline - monotonic_ms();
	ssize_t n;

	if (left <= 0 || poll(&readable, 1, left) != 1)
		return (link_fail(link, "it does not answer"));
	if ((n = read(
		 link->fd, buf_reserve(&link->in, READ_SIZE), READ_SIZE)) <= 0)
		return (link_fail(link, "it has gone"));
	link->in.len += n;
	return (NULL);
}
