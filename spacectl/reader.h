#ifndef READER_H
#define READER_H

/*
 * A reader is the child that reads one stream from a guest.  It holds that
 * stream, standard output and error, and nothing else: no control socket, no
 * standard input, no environment and no files but those its task names.  It
 * tells its parent only numbers.
 */

#include <sys/types.h>

#include <poll.h>
#include <stdint.h>

#include "confine/confine.h"

/* What a task returns, beside an exit status or FAILED, if its stream ended. */
#define LOST (-2)

/* Where a reader finds its stream, and the one other socket that it has. */
enum { READER_STREAM = 3, READER_PEER };

struct reader_task {
	int (*fn)(int stream, const void *arg);
	const void *arg;
	const struct file_rule *files;	     /* or NULL */
	const struct syscall_rule *syscalls; /* or NULL */
};

enum event_type {
	EVENT_NONE,
	EVENT_OVER,   /* call reader_finish() */
	EVENT_SIGNAL, /* this process got that signal */

	/* Reported by the reader. */
	EVENT_DONE,	  /* what its task returned */
	EVENT_STARTED,	  /* STARTED_* */
	EVENT_CREDIT,	  /* bytes */
	EVENT_UNWRITABLE, /* the errno */
};

#define STARTED_TTY   0x1
#define STARTED_STDIN 0x2

struct reader_event {
	enum event_type type;
	int value;
};

struct reader {
	pid_t pid;
	int stream; /* never read by the parent */
	int reports;
	int signals;
	int status;
	int done;
	int ended; /* by the host, for client_why() */
	int timed_out;
	int64_t timeout_at; /* if set, when the host's timeout is due */
	int64_t deadline;   /* if set, when to stop waiting */
};

/* Close the control socket, and give up all but the task's needs. */
void reader_confine(const struct reader_task *task);

/* Fork a confined child with these two sockets.  Returns as fork(2). */
pid_t reader_fork(const struct reader_task *task, int stream, int peer);

/* In a reader. */
void reader_report(enum event_type type, int value);

/*
 * Run task on stream, which r then owns.  From here on the signals that end a
 * process, and SIGWINCH, arrive as events.  Returns 0 or FAILED.
 */
int reader_start(struct reader *r, const struct reader_task *task, int stream);

/* Wait for an event, for the caller's descriptors, or until wake if not 0. */
#define READER_EXTRA_FDS 2
struct reader_event reader_wait(
    struct reader *r, struct pollfd extra[READER_EXTRA_FDS], int64_t wake);

/* Wait no longer than this for the reader. */
void reader_limit(struct reader *r, int64_t ms);

/* Returns an exit status, or FAILED once it has said why. */
int reader_finish(struct reader *r);

/* All of the above, for a task that takes no input. */
int reader_run(const struct reader_task *task, int stream);

/* Tell the user that this signal killed a reader. */
void reader_died(pid_t pid, int sig);

#endif
