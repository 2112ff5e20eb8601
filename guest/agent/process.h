#ifndef PROCESS_H
#define PROCESS_H

/* The table of commands.  process_requests.h has clients' operations on it. */

#include <sys/types.h>

#include "backlog.h"
#include "command.h"
#include "conn.h"
#include "input.h"
#include "leftovers.h"

struct output {
	struct process *process; /* NULL once it is forgotten */
	uint32_t type;
	int fd;
	struct event *readable;
	int widened;
};

struct process {
	TAILQ_ENTRY(process) entry;
	pid_t pid;
	uint64_t token;
	int rehearsal;
	struct buf description; /* for AGENT_PROCESS */
	LIST_HEAD(, conn) watchers;

	/* Held open, so that the master stays usable until the end. */
	int terminal;
	int has_terminal;

	struct input input;

	struct output *outputs[2];
	int throttled;
	int keeps_output; /* after its delivery too */
	struct backlog backlog;
	uint64_t delivered; /* of the backlog's bytes */

	/* Times are by workload_ms(). */
	int64_t timeout_at; /* or 0 */
	struct event *timeout;
	int last_signal;      /* from a client */
	int64_t ending_until; /* an exit before then was a client's doing */

	struct leftovers leftovers;
	struct event *tick;
	int exited, ending, ended, collected, status;
	unsigned int oom_kills;
	int unfinished; /* its leftovers were still writing when it ended */
};

TAILQ_HEAD(processes, process);
extern struct processes processes_running, processes_ended; /* oldest first */

/* The process takes the command's descriptors, and its cgroup. */
struct process *process_new(const struct command *cmd,
    const struct attrs *request, struct cgroup *cgroup);

/* The one in list that has that pid, or that token unless it is 0; or NULL. */
struct process *process_find(
    struct processes *list, uint64_t pid, uint64_t token);

/* Returns as kill(2). */
int process_signal(struct process *p, int sig, int to_group);

/* Read its output only while every attached client keeps up. */
void process_throttle(struct process *p);

/* Tell a process's clients how much more input they may send. */
void process_give_credit(void *process);

/* Finish conn with the exit of a process that has ended. */
void process_send_exit(struct conn *conn, struct process *p);

/* A child has ended, which may or may not be a command. */
void process_reaped(pid_t pid, int status);

/* Forget the ended commands whose output and exit a client has had. */
void process_forget_collected(void);

#endif
