/*
 * The channels to a cell's monitor and saver.  Both handle what a guest wrote,
 * so neither is trusted: a helper that misbehaves can end only its own cell.
 */

#include <sys/socket.h>

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "confine/uids.h"
#include "ipc/loop.h"
#include "proto/agent.h"
#include "proto/monitor.h"
#include "core/value.h"
#include "cell/call.h"
#include "cell/gateway.h"

#define ERROR_MAX	   512
#define MONITOR_LOSSES_MAX 5	/* in a row, each within a second of the last */
#define KILL_RECENT	   2000 /* milliseconds */

enum callee { MONITOR, SAVER, VMMD, KEYD, TICKET };

struct call {
	TAILQ_ENTRY(call) entry;
	struct cell *cell;
	enum callee callee;
	uint32_t id, type;
	char *failure; /* the call fails with this at its deadline */
	struct event *deadline;
	reply_fn *fn;
	void *arg;
	output_fn *output; /* of a MONITOR_LISTEN */
};

struct ticket {
	unsigned int cell;
	uint32_t id;
};

static unsigned int savers;

static void
answer(struct call *call, struct reply *reply)
{
	struct cell *cell = call->cell;
	struct call copy = *call;

	TAILQ_REMOVE(&cell->calls, call, entry);
	loop_free(&call->deadline);
	free(call);
	if (cell->state >= CELL_ENDING && copy.type != MONITOR_FINISH)
		*reply = (struct reply){
			error_new(ERROR_VM, "%s", cell->reason), .fd = reply->fd
		};
	if (copy.fn != NULL)
		copy.fn(copy.arg, reply);
	free(copy.failure);
}

static void
fail(struct call *call, enum error_code code, const char *why)
{
	answer(call, &(struct reply){ error_new(code, "%s", why), .fd = -1 });
}

static void
on_deadline(int fd UNUSED, short what UNUSED, void *arg)
{
	struct call *call = arg;

	if (call->failure != NULL) {
		fail(call, ERROR_HELPER, call->failure);
		return;
	}
	/* An unresponsive uplink must not keep its old rules. */
	if (call->callee == KEYD)
		gateway_restart(call->cell);
	call_release(call->cell, call->id);
	fail(call, ERROR_TIMEOUT, "the guest did not answer in time");
}

static struct call *
call_new(struct cell *cell, enum callee callee, reply_fn *fn, void *arg)
{
	static uint32_t last_id;
	struct call *call = xcalloc(1, sizeof(*call));

	*call = (struct call){ .cell = cell,
		callee,
		last_id = last_id % UINT32_MAX + 1,
		.deadline = loop_timer(on_deadline, call),
		fn,
		arg };
	TAILQ_INSERT_TAIL(&cell->calls, call, entry);
	return (call);
}

static void
fail_soon(struct call *call, const char *why)
{
	free(call->failure);
	call->failure = xstrdup(why);
	loop_add(call->deadline, 0);
}

/* vmmd reports a kill by seccomp just before the victim's channel closes. */
static const char *
why_dead(const struct cell *cell, const char *otherwise)
{
	return (cell->killed != NULL &&
		    monotonic_ms() - cell->killed_at < KILL_RECENT ?
		cell->killed :
		otherwise);
}

/*
 * Find the oldest call on callee, or the call with that id.  Once a cell is
 * ending, its calls are not found: calls_fail() gives them the final reason.
 */
static struct call *
find(struct cell *cell, enum callee callee, const uint32_t *id)
{
	struct call *call;

	TAILQ_FOREACH(call, &cell->calls, entry)
		if (call->callee == callee && (id == NULL || call->id == *id) &&
		    (cell->state < CELL_ENDING || call->type == MONITOR_FINISH))
			break;
	return (call);
}

static void
deliver(struct call *call, struct msg *msg, int failed)
{
	char *text = failed ? printable(msg->data, msg->len, ERROR_MAX) : NULL;
	struct reply reply = { NULL, msg->data, msg->len, msg->fd };

	if (failed)
		reply.error = error_new(ERROR_VM, "%s", text);
	else if (call != NULL &&
	    (msg->fd != -1) !=
		(call->type == MONITOR_DIAL || call->callee == VMMD))
		reply.error = error_new(
		    ERROR_VM, "the monitor's answer makes no sense");
	if (msg->len == sizeof(reply.status))
		memcpy(&reply.status, msg->data, sizeof(reply.status));
	if (call != NULL)
		answer(call, &reply);
	msg->fd = reply.fd;
	free(text);
}

int
call_socketpair(struct cell *cell, int pair[2])
{
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == 0)
		return (0);
	cell_end(cell, "the engine is out of descriptors");
	return (-1);
}

struct peer *
call_start_helper(struct cell *cell, uint32_t who, const struct peer_ops *ops)
{
	int pair[2];

	if (cell->state >= CELL_ENDING || call_socketpair(cell, pair) == -1)
		return (NULL);
	cell_tell_vmmd(cell, VMMD_START, pair[1], &who, sizeof(who));
	return (peer_new(pair[0], ops, cell));
}

static int
on_monitor_answer(void *arg, struct msg *msg)
{
	deliver(find(arg, MONITOR, &msg->id), msg, msg->type == MONITOR_FAILED);
	return (0);
}

static int
on_monitor_output(void *arg, struct msg *msg)
{
	struct call *call = find(arg, MONITOR, &msg->id);

	if (call != NULL && call->output != NULL)
		call->output(call->arg, msg->data, msg->len);
	return (0);
}

/* A VM that will not resume is taken to be stalled, and so is tried again. */
static void
on_nudged(void *cell, struct reply *reply)
{
	if (error_is(reply->error, ERROR_VM))
		cell_monitor_event(
		    cell, &(struct msg){ .type = MONITOR_STALLED });
}

static void
on_monitor_closed(void *arg, const char *why)
{
	struct cell *cell = arg;
	struct call *call;
	int64_t now = monotonic_ms();

	peer_free(cell->monitor);
	cell->monitor = NULL;
	TAILQ_FOREACH(call, &cell->calls, entry)
		if (call->callee == MONITOR)
			fail_soon(call,
			    why_dead(cell, "the VM's monitor died; try again"));
	cell->monitor_losses = now - cell->monitor_lost < 1000 ?
	    cell->monitor_losses + 1 :
	    1;
	cell->monitor_lost = now;
	if (why != NULL)
		cell_end(cell, "the VM's monitor broke the protocol: %s", why);
	else if (cell->monitor_losses > MONITOR_LOSSES_MAX)
		cell_end(
		    cell, "%s", why_dead(cell, "the VM's monitor keeps dying"));
	else
		calls_start_monitor(cell);

	/* A full disk may have gone unreported; a resume reports it again. */
	if (cell->state == CELL_READY && !cell->paused && !cell->is_held)
		call_monitor(
		    cell, MONITOR_RESUME, NULL, 0, -1, on_nudged, cell);
}

static const struct peer_handler monitor_handlers[] = {
	{ MONITOR_OK, BODY_UPTO(CONSOLE_SIZE), NO_FD, on_monitor_answer },
	{ MONITOR_SOCKET, BODY_NONE, WITH_FD, on_monitor_answer },
	{ MONITOR_FAILED, BODY_UPTO(PEER_TEXT_MAX), NO_FD, on_monitor_answer },
	{ MONITOR_OUTPUT, BODY_UPTO(AGENT_DATA_MAX), NO_FD, on_monitor_output },
	{ MONITOR_STALLED, BODY_NONE, NO_FD, cell_monitor_event },
	{ MONITOR_HALTED, BODY_NONE, NO_FD, cell_monitor_event },
	{ 0 },
};
static const struct peer_ops monitor_ops = { "monitor", monitor_handlers,
	on_monitor_closed };

void
calls_start_monitor(struct cell *cell)
{
	cell->monitor = call_start_helper(cell, UID_MONITOR, &monitor_ops);
	if (cell->monitor != NULL)
		peer_send(cell->monitor, MONITOR_DRIVER, 0, -1, &cell->driver,
		    sizeof(cell->driver));
}

static void
ask_monitor(struct call *call, uint32_t type, int fd, const struct iovec iov[2],
    int64_t wait)
{
	call->type = type;
	if (wait != -1)
		loop_add(call->deadline, wait);
	if (iov[1].iov_len > AGENT_OPEN_MAX)
		fail_soon(call, "the command and environment are over 1M");
	else if (call->cell->monitor != NULL) {
		peer_sendv(call->cell->monitor, type, call->id, fd, iov, 2);
		return;
	}
	fd_close(&fd);
}

void
call_monitor(struct cell *cell, uint32_t type, const void *data, size_t len,
    int64_t wait, reply_fn *fn, void *arg)
{
	ask_monitor(call_new(cell, MONITOR, fn, arg), type, -1,
	    (struct iovec[2]){ { (void *)data, len } }, wait);
}

static uint32_t
ask_agent(struct call *call, uint32_t type, uint32_t operation,
    struct buf *body, int64_t wait)
{
	struct iovec iov[2] = { { &operation, sizeof(operation) } };

	if (body != NULL)
		iov[1] = (struct iovec){ body->data, body->len };
	ask_monitor(call, type, -1, iov, wait);
	if (body != NULL)
		buf_free(body);
	return (call->id);
}

void
call_agent(struct cell *cell, uint32_t operation, struct buf *body,
    int64_t wait, reply_fn *fn, void *arg)
{
	ask_agent(call_new(cell, MONITOR, fn, arg), MONITOR_CALL, operation,
	    body, wait);
}

uint32_t
call_dial(struct cell *cell, uint32_t operation, struct buf *body, int64_t wait,
    reply_fn *fn, void *arg)
{
	return (ask_agent(call_new(cell, MONITOR, fn, arg), MONITOR_DIAL,
	    operation, body, wait));
}

void
call_transfer(struct cell *cell, const struct transfer *t, struct buf *body,
    reply_fn *fn, void *arg)
{
	struct call *call = call_new(cell, MONITOR, fn, arg);
	struct buf head = { 0 };

	call->output = t->output;
	buf_add(&head, &t->most, sizeof(t->most));
	buf_add(&head, &t->operation, sizeof(t->operation));
	ask_monitor(call, t->type, t->file,
	    (struct iovec[2]){
		{ head.data, head.len }, { body->data, body->len } },
	    -1);
	buf_free(&head);
	buf_free(body);
}

void
call_release(struct cell *cell, uint32_t id)
{
	if (cell->monitor != NULL)
		peer_send(cell->monitor, MONITOR_RELEASE, id, -1, NULL, 0);
}

void
call_open(
    struct cell *cell, enum part part, int writable, reply_fn *fn, void *arg)
{
	struct vmmd_open what = { part, writable };

	call_vmmd(cell, VMMD_OPEN, &what, sizeof(what), fn, arg);
}

void
call_peek(struct cell *cell, enum vmm_view view, reply_fn *fn, void *arg)
{
	call_vmmd(
	    cell, VMMD_PEEK, &(uint32_t){ view }, sizeof(uint32_t), fn, arg);
}

void
call_vmmd(struct cell *cell, uint32_t type, const void *data, size_t len,
    reply_fn *fn, void *arg)
{
	call_new(cell, VMMD, fn, arg);
	if (cell->state < CELL_ENDING)
		cell_tell_vmmd(cell, type, -1, data, len);
}

void *
call_ticket(struct cell *cell, reply_fn *fn, void *arg)
{
	struct ticket *t = xcalloc(1, sizeof(*t));

	*t = (struct ticket){ cell->number,
		call_new(cell, TICKET, fn, arg)->id };
	return (t);
}

void
call_redeem(void *ticket, const struct error *error)
{
	struct ticket *t = ticket;
	struct cell *cell = cell_numbered(t->cell);
	struct call *call;

	if (cell != NULL && (call = find(cell, TICKET, &t->id)) != NULL)
		answer(call, &(struct reply){ error, .fd = -1 });
	free(t);
}

uint32_t
call_expect_keyd(struct cell *cell, int64_t wait, reply_fn *fn, void *arg)
{
	struct call *call = call_new(cell, KEYD, fn, arg);

	loop_add(call->deadline, wait);
	return (call->id);
}

void
calls_granted(struct cell *cell, uint32_t serial)
{
	while (find(cell, KEYD, &serial) != NULL)
		answer(find(cell, KEYD, NULL), &(struct reply){ .fd = -1 });
}

void
calls_opened(struct cell *cell, struct msg *msg)
{
	deliver(find(cell, VMMD, NULL), msg, msg->type == VMMD_FAILED);
}

static int
on_saver_answer(void *arg, struct msg *msg)
{
	deliver(find(arg, SAVER, NULL), msg, msg->type == SAVER_FAILED);
	return (0);
}

static void
on_saver_closed(void *arg, const char *why UNUSED)
{
	saver_dismiss(arg);
}

static const struct peer_handler saver_handlers[] = {
	{ SAVER_DONE, BODY_NONE, NO_FD, on_saver_answer },
	{ SAVER_FAILED, BODY_UPTO(PEER_TEXT_MAX), NO_FD, on_saver_answer },
	{ 0 },
};
static const struct peer_ops saver_ops = { "saver", saver_handlers,
	on_saver_closed };

struct peer *
saver_of(struct cell *cell)
{
	if (cell->saver == NULL) {
		cell->saver = call_start_helper(cell, UID_SAVER, &saver_ops);
		savers += cell->saver != NULL;
	}
	return (cell->saver);
}

void
saver_report(struct cell *cell, reply_fn *fn, void *arg)
{
	call_new(cell, SAVER, fn, arg);
	if (saver_of(cell) != NULL)
		peer_send(cell->saver, SAVER_REPORT, 0, -1, NULL, 0);
}

void
saver_dismiss(struct cell *cell)
{
	struct call *call;

	savers -= cell->saver != NULL;
	peer_free(cell->saver);
	cell->saver = NULL;
	TAILQ_FOREACH(call, &cell->calls, entry)
		if (call->callee == SAVER)
			fail_soon(
			    call, why_dead(cell, "the saver died; try again"));
}

int
savers_are_at_work(void)
{
	return (savers > 0);
}

void
calls_fail(struct cell *cell)
{
	peer_free(cell->monitor);
	cell->monitor = NULL;
	saver_dismiss(cell);
	while (!TAILQ_EMPTY(&cell->calls))
		/* NOLINTNEXTLINE(*.Malloc): it cannot follow TAILQ_REMOVE. */
		fail(TAILQ_FIRST(&cell->calls), ERROR_HELPER, cell->reason);
}
