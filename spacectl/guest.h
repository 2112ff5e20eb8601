#ifndef GUEST_H
#define GUEST_H

/* The readers' tasks for an agent's answers.  See struct reader_task. */

#include "ipc/attr.h"
#include "ipc/msg.h"

struct answer {
	struct msg msg;
	struct attrs attrs;
	int status; /* to return, once there is no next answer */
};

/* Returns whether there is a next answer, other than an error. */
int guest_next(int stream, struct answer *a);

/* Say that the agent has broken the protocol, and return FAILED. */
int guest_nonsense(void);

/* Copy a command's output to ours, and return its status. */
int guest_relay(int stream, const void *unused);

/* arg points to an int: whether to print JSON. */
int guest_print_pid(int stream, const void *json);
int guest_print_processes(int stream, const void *json);

int guest_print_output(int stream, const void *unused);

/* Reads no further than the OK. */
int guest_expect_ok(int stream, const void *unused);

#endif
