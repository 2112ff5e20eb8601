#ifndef THRASH_H
#define THRASH_H

/* Ends a hog that leaves the workload too little memory to run its programs. */

/* At boot, once the workload's cgroup exists. */
void thrash_init(void);

#endif
