#ifndef JOB_H
#define JOB_H

/* One request, between its channel to api and its stream to the agent. */

#include "ipc/attr.h"
#include "ipc/peer.h"
#include "../dialect.h"
#include "../protocol.h"

struct job;

struct job_ops {
	/* Before and after all the items of a list, or NULL. */
	const char *opening, *closing;
	/*
	 * Any of the agent's messages but an error.  list is empty for a raw
	 * one.  Returning -1 says that it does not belong here.
	 */
	int (*message)(
	    struct job *job, const struct msg *msg, const struct attrs *list);
	/* Optional: use some of the input.  Returns 1 to be called again. */
	int (*pump)(struct job *job);
	void (*release)(struct job *job);
	/*
	 * For a stream that is not all messages, in place of message and pump:
	 * do whatever the queues now allow.  Such a job has no agent.
	 */
	void (*run)(struct job *job);
};

struct job {
	struct job_start start;
	const struct job_ops *ops;
	struct peer *api, *agent; /* agent is NULL once the job is over */
	int stream;		  /* to the agent, unless agent has it */
	struct event *keepalive;
	struct buf input, output;
	int input_ended, input_closed; /* by api, and towards the agent */
	int answering;		       /* some output has left */
	int is_only;		       /* the process ends with it */
	size_t items;

	int started, has_terminal; /* of a process */
	uint64_t uncredited;
	struct upload *upload;
	struct port *port;
	struct suggestion *suggestion;
};

/* The job owns channel. */
struct job *job_new(int channel);

/* These use up value. */
void job_add_item(struct job *job, json_t *value);
void job_add_frame(struct job *job, json_t *value);

void job_add_text(struct job *job, const char *text);

/* Send the output so far, after which a failure has no status of its own. */
void job_flush(struct job *job);
void job_finish(struct job *job);
void job_fail(struct job *job, unsigned int status, const char *why);

/* Pass input on as the agent's standard input, up to max bytes. */
size_t job_pass_input(struct job *job, size_t max);

/* Add the KEY=VALUE attributes under key to a new object. */
json_t *job_pairs(const struct attrs *list, uint32_t key);

/* A port's job is to take another request.  Returns -1 if it cannot. */
int port_again(struct job *job);

extern const struct job_ops process_ops, processes_ops, feed_ops;
extern const struct job_ops done_ops, entry_ops, entries_ops, download_ops;
extern const struct job_ops upload_ops, watch_ops, watcher_ops, changes_ops;
extern const struct job_ops interpret_ops, port_ops;
extern const struct job_ops volume_entry_ops, volume_entries_ops;
extern const struct job_ops differences_ops, patch_ops, suggest_ops;

#endif
