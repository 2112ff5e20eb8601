#ifndef JOBS_H
#define JOBS_H

/* A courier's jobs, as in courier.h.  Each returns 0, or -1 with trouble(). */

#include "base/buf.h"
#include "layer/stack.h"
#include "proto/courier.h"

struct offer {
	uint64_t number;
	int fd;
};

/* A snapshot's files: each is a stack, or a descriptor, or -1 and left out. */
struct sources {
	const int *files;
	struct stack *stacks; /* LAYERED of them, empty if unused; or NULL */
};

/*
 * After a failure, the same job goes on from where it was.  Of one that is
 * stored already, it sends what is damaged.
 */
int job_send(const struct courier_job *job, const struct sources *sources,
    const void *record, size_t len);
int job_remove(const char *id);

int job_describe(
    const char *id, const struct offer *offers, size_t n, struct buf *answer);
int job_receive(const char *id, const int files[CARGO_FILES]);

int job_survey(uint64_t *digest);
int job_check(const char *id, uint64_t round);

/* Counts the claims that it has read. */
int job_sweep(uint64_t *claims);

#endif
