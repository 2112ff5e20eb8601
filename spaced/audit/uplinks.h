#ifndef UPLINKS_H
#define UPLINKS_H

/* The uplinks' channels, each of which speaks for one sandbox. */

#include "ipc/msg.h"
#include "proto/audit.h"

/* Take an AUDIT_UPLINK.  Returns -1 if it is malformed. */
int uplinks_add(struct msg *msg);

/* Of all the uplinks that there have been. */
const struct audit_verdicts *uplinks_verdicts(void);

/* writer_trouble() has changed. */
void uplinks_report_health(void);

/* Hang up on them all, log what they had sent, and then call done. */
void uplinks_finish(void (*done)(void));

#endif
