#ifndef RESTART_H
#define RESTART_H

/* Booting a sandbox afresh from its present disk. */

#include "sandbox/sandbox.h"

/* Answers its request, in time. */
void restart_request(struct request *request);

/* Whether a sandbox is to boot again, now that this cell of its has ended. */
int restart_is_wanted(struct sandbox *sandbox, const struct cell *cell);

/* Whether it is between two VMs.  Its state is failed, but it is not shown so.
 */
int restart_is_under_way(const struct sandbox *sandbox);

/* Go on with any restart: once the old VM has gone, and at start. */
void restart_continue(struct sandbox *sandbox);
void restart_recover(struct sandbox *sandbox);

#endif
