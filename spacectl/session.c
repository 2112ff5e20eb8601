/*
 * The writing half of a command's stream: input, signals and window sizes.  It
 * has the user's privilege and reads nothing from the guest.  A reader has the
 * other half, so output that nobody takes never holds up a signal.
 */

#include <sys/socket.h>

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "ipc/attr.h"
#include "ipc/msg.h"
#include "proto/agent.h"
#include "args.h"
#include "guest.h"
#include "reader.h"
#include "session.h"
#include "terminal.h"

#define DETACH_KEY   0x1d /* ^] */
#define SIGPIPE_MS   1000 /* for a command to heed SIGPIPE, and then SIGKILL */
#define INSISTENT    3	  /* interrupts, each soon after the last, to leave */
#define INSISTENT_MS 500
#define QUEUE_MAX    (2 * AGENT_DATA_MAX)

struct session {
	struct reader reader;
	int flags;
	int started;
	int reading; /* standard input */
	int raw;
	int unsendable;
	struct buf queue;
	size_t window;
	int interrupts;
	int64_t interrupted_at;
	int64_t kill_at;
	int error; /* of our own input or output */
	const char *error_on;
	int leaving; /* before the command has ended */
};

static int killing_signal;

void
session_kill_on(int sig)
{
	killing_signal = sig;
}

static void
queue(struct session *s, uint32_t type, const void *data, size_t len)
{
	struct msg_header header = { len, type };

	if (s->unsendable || s->queue.len > QUEUE_MAX)
		return;
	buf_add(&s->queue, &header, sizeof(header));
	buf_add(&s->queue, data, len);
}

static void
flush(struct session *s)
{
	ssize_t n;

	if (s->queue.len == 0)
		return;
	if ((n = send(s->reader.stream, s->queue.data, s->queue.len,
		 MSG_DONTWAIT | MSG_NOSIGNAL)) != -1)
		buf_drop(&s->queue, n);
	else if (errno != EAGAIN) {
		/* The reader finds out why, or that the command has ended. */
		buf_free(&s->queue);
		s->unsendable = 1;
	}
}

static void
send_signal(struct session *s, int sig)
{
	struct buf body = { 0 };

	attr_add_number(&body, A_SIGNAL, sig);
	queue(s, AGENT_SIGNAL, body.data, body.len);
	buf_free(&body);
}

static void
send_size(struct session *s)
{
	struct buf body = { 0 };

	if (s->started && (s->flags & SESSION_TTY) && terminal_size(&body) == 0)
		queue(s, AGENT_RESIZE, body.data, body.len);
	buf_free(&body);
}

static void
leave(struct session *s, int status)
{
	s->leaving = 1;
	s->reader.status = status;
}

/* The command cannot go on as it was asked to, so end it. */
static void
abandon(struct session *s, const char *what, int error)
{
	if (s->error != 0)
		return;
	s->error = error != 0 ? error : EIO;
	s->error_on = what;
	s->reading = 0;
	if (s->flags & SESSION_ATTACHED) {
		leave(s, 0);
		return;
	}
	send_signal(s, error == EPIPE ? SIGPIPE : SIGKILL);
	s->kill_at = monotonic_ms() + SIGPIPE_MS;
	reader_limit(&s->reader, 2 * SIGPIPE_MS);
}

static void
read_input(struct session *s)
{
	static char data[AGENT_DATA_MAX];
	const char *key = NULL;
	ssize_t n;

	n = read(STDIN_FILENO, data,
	    s->window < sizeof(data) ? s->window : sizeof(data));
	if (n == -1 && (errno == EAGAIN || errno == EINTR))
		return;
	/* Input that broke off must not pass for the whole of it. */
	if (n == -1 && !s->raw && errno != EBADF) {
		abandon(s, "standard input", errno);
		return;
	}
	if (n <= 0) {
		s->reading = 0;
		queue(s, AGENT_STDIN, NULL, 0);
		return;
	}
	if (s->raw && (s->flags & SESSION_ATTACHED) &&
	    (key = memchr(data, DETACH_KEY, n)) != NULL) {
		leave(s, 0);
		n = key - data;
	}
	if (n > 0)
		queue(s, AGENT_STDIN, data, n);
	s->window -= n;
}

static void
handle_start(struct session *s, int has)
{
	if (s->started)
		return;
	s->started = 1;
	if (s->flags & SESSION_ATTACHED) {
		if (!(has & STARTED_STDIN))
			s->flags &= ~SESSION_STDIN;
		if (!(has & STARTED_TTY))
			s->flags &= ~SESSION_TTY;
	}
	send_size(s);
	s->reading = s->flags & SESSION_STDIN;
	if (s->flags & SESSION_TTY)
		s->raw = terminal_raw(!s->reading) == 0;
}

static void
handle_signal(struct session *s, int sig)
{
	int64_t now = monotonic_ms();

	if (sig == SIGWINCH) {
		send_size(s);
		return;
	}
	if (sig == killing_signal) {
		abandon(s, "the command", ECANCELED);
		return;
	}
	send_signal(s, sig);
	if (sig == SIGINT) {
		if (now - s->interrupted_at > INSISTENT_MS)
			s->interrupts = 0;
		s->interrupted_at = now;
		s->interrupts++;
	}
	/* The ways out when a command, or its whole guest, does not listen. */
	if (sig == SIGQUIT || sig == SIGALRM || s->interrupts >= INSISTENT)
		leave(s, EXIT_SIGNAL + sig);
}

/* Returns whether there is more to do. */
static int
step(struct session *s)
{
	enum { INPUT, STREAM };
	int idle = s->queue.len == 0 && !s->unsendable;
	struct pollfd fds[READER_EXTRA_FDS] = {
		[INPUT] = { s->reading && idle && s->window > 0 ? STDIN_FILENO :
								  -1,
		    POLLIN },
		[STREAM] = { s->queue.len > 0 ? s->reader.stream : -1,
		    POLLOUT },
	};
	struct reader_event event = reader_wait(&s->reader, fds, s->kill_at);

	if (event.type == EVENT_OVER)
		return (0);
	if (event.type == EVENT_SIGNAL)
		handle_signal(s, event.value);
	else if (event.type == EVENT_STARTED)
		handle_start(s, event.value);
	else if (event.type == EVENT_UNWRITABLE)
		abandon(s, "the command's output", event.value);
	else if (event.type == EVENT_CREDIT && event.value > 0 &&
	    (s->window += event.value) > AGENT_STDIN_WINDOW)
		s->window = AGENT_STDIN_WINDOW;

	if (fds[INPUT].revents != 0 && s->reading && !s->reader.done)
		read_input(s);
	if (s->reader.done)
		s->reading = 0;
	if (s->kill_at != 0 && monotonic_ms() >= s->kill_at) {
		s->kill_at = 0;
		send_signal(s, SIGKILL);
	}
	flush(s);
	return (!s->leaving);
}

int
session_run(int stream, int flags, int64_t timeout_at)
{
	const struct reader_task task = { guest_relay };
	struct session s = { .flags = flags, .window = AGENT_STDIN_WINDOW };

	signal(SIGPIPE, SIG_IGN);
	if (reader_start(&s.reader, &task, stream) == FAILED)
		return (FAILED);
	s.reader.timeout_at = timeout_at;
	while (step(&s))
		continue;
	terminal_restore();
	buf_free(&s.queue);

	if (s.error == EPIPE)
		s.reader.status = EXIT_SIGNAL + SIGPIPE;
	else if (s.error != 0) {
		log_warnx("%s: %s", s.error_on, strerror(s.error));
		s.reader.status = FAILED;
	}
	return (reader_finish(&s.reader));
}
