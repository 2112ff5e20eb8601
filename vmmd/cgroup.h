#ifndef CGROUP_H
#define CGROUP_H

/* A cell's control groups, in version 1, version 2 or a mix of them. */

#include <sys/types.h>

#include "proto/machine.h"

void cgroup_init(uid_t uid_base);
void cgroup_finish(void);

int cgroup_create(unsigned int cell, const struct machine *machine);
int cgroup_remove(unsigned int cell);
int cgroup_set_background(unsigned int cell, int background);

/* As fork(2), with the child in the cell's groups and a pidfd for it. */
pid_t cgroup_fork(unsigned int cell, int *pidfd);

/* Store up to max of the cell's processes, and return how many. */
size_t cgroup_members(unsigned int cell, pid_t *pids, size_t max);
int cgroup_ran_out_of_memory(unsigned int cell);

#endif
