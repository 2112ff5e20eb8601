#ifndef WORKLOAD_H
#define WORKLOAD_H

/* The cgroup that holds every command, and that keeps the agent answering. */

void workload_init(void);

/* Move the calling process there.  Safe after vfork(2). */
int workload_join(void);

int workload_freeze(void);
int workload_thaw(void);
int workload_is_frozen(void);

#endif
