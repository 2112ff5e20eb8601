/* The channel to a saver of the node's.  It reads what cells' savers wrote. */

#include <sys/socket.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "confine/uids.h"
#include "ipc/loop.h"
#include "core/value.h"
#include "core/vmmd.h"
#include "cell/worker.h"

#define ERROR_MAX 512

void
worker_stop(struct worker *w)
{
	peer_free(w->orders.saver);
	free(w->orders.error);
	loop_free(&w->refusal);
	*w = (struct worker){ 0 };
}

static void
answer(struct worker *w, const struct error *error, size_t culprit)
{
	struct worker asked = *w;

	w->fn = NULL;
	if (error != NULL)
		worker_stop(w);
	if (asked.fn != NULL)
		asked.fn(asked.arg, error, culprit);
}

static int
on_answer(void *arg, struct msg *msg)
{
	char *text = printable(msg->data, msg->len, ERROR_MAX);

	answer(arg,
	    msg->type == SAVER_FAILED ? error_new(ERROR_FAILED, "%s", text) :
					NULL,
	    msg->id);
	free(text);
	return (0);
}

static void
on_closed(void *arg, const char *why UNUSED)
{
	answer(arg, error_new(ERROR_HELPER, "the saver died; try again"), 0);
}

struct orders *
worker_orders(struct worker *w)
{
	static const struct peer_handler handlers[] = {
		{ SAVER_DONE, BODY_NONE, NO_FD, on_answer },
		{ SAVER_FAILED, BODY_UPTO(PEER_TEXT_MAX), NO_FD, on_answer },
		{ 0 },
	};
	static const struct peer_ops ops = { "saver", handlers, on_closed };
	int pair[2];

	if (w->orders.saver != NULL || w->orders.error != NULL)
		return (&w->orders);
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == -1)
		error_keep(&w->orders.error,
		    error_new(ERROR_FAILED, "%s", strerror(errno)));
	else {
		vmmd_start_alone(UID_SAVER, pair[1]);
		w->orders.saver = peer_new(pair[0], &ops, w);
	}
	return (&w->orders);
}

static void
on_refusal(int fd UNUSED, short what UNUSED, void *arg)
{
	struct worker *w = arg;

	answer(w, error_new(ERROR_FAILED, "%s", w->orders.error->text), 0);
}

void
worker_await(struct worker *w, worker_fn *fn, void *arg)
{
	w->fn = fn;
	w->arg = arg;
	if (worker_orders(w)->error == NULL)
		peer_send(w->orders.saver, SAVER_REPORT, 0, -1, NULL, 0);
	else
		loop_add(w->refusal = loop_timer(on_refusal, w), 0);
}
