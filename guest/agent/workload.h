#ifndef WORKLOAD_H
#define WORKLOAD_H

/* The cgroup that holds every command, and that keeps the agent answering. */

void workload_init(void);

/* Make the caller a part of it, or only like one.  Safe after vfork(2). */
int workload_join(int rehearsal);

/* In a worker, which has none of our descriptors, before it joins. */
void workload_reopen(void);

int workload_freeze(void);
int workload_thaw(void);
void workload_rehearse_thaw(void);
int workload_is_frozen(void);

#endif
