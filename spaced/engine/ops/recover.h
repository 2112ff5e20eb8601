#ifndef RECOVER_H
#define RECOVER_H

/* Taking up where an earlier run left off. */

#include "sandbox/sandbox.h"

/* Read every sandbox's record, and adopt their cells. */
void recover_sandboxes(void);

/* Resume those that were saved when the daemon stopped. */
void recover_wake_all(void);

/* Save a sandbox that an earlier run left emulated, unless this one may. */
void recover_review(struct sandbox *sandbox);

#endif
