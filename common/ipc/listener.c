/* Accepting connections, from anyone.  No byte of them is read here. */

#include <errno.h>

#include "base/util.h"
#include "ipc/listener.h"
#include "ipc/loop.h"

#define REST_MS 100

struct listener {
	struct event *readable, *rested;
	accept_fn *fn;
	int burst;
};

static void
on_readable(int fd, short what UNUSED, void *arg)
{
	struct listener *l = arg;
	struct sockaddr_storage from;
	socklen_t len;
	int sock = 0;

	for (int i = 0; i < l->burst && sock != -1; i++) {
		len = sizeof(from);
		if ((sock = accept4(fd, (struct sockaddr *)&from, &len,
			 SOCK_CLOEXEC | SOCK_NONBLOCK)) != -1)
			l->fn(sock, (struct sockaddr *)&from, len);
	}
	/* Out of descriptors it stays readable, and the loop would spin. */
	if (sock == -1 && errno != EAGAIN && errno != ECONNABORTED) {
		log_warn("accept");
		event_del(l->readable);
		loop_add(l->rested, REST_MS);
	}
}

static void
on_rested(int fd UNUSED, short what UNUSED, void *arg)
{
	struct listener *l = arg;

	loop_add(l->readable, -1);
}

void
listener_start(int listener, int burst, accept_fn *fn)
{
	struct listener *l = xcalloc(1, sizeof(*l));

	l->readable = loop_event(
	    listener, EV_READ | EV_PERSIST, on_readable, l);
	l->rested = loop_timer(on_rested, l);
	l->fn = fn;
	l->burst = burst;
	loop_add(l->readable, -1);
}
