#ifndef APPROVAL_H
#define APPROVAL_H

/* Flows that a rule allows only once someone has approved them. */

#include "flow.h"

/* Whether its verdict wants an approval that it does not have. */
int approval_is_lacking(const struct flow *f);

/* Have it wait for one, if it does not already.  This may free it. */
void approval_ask(struct flow *f);

/* It waits no more, if it did.  An approval that it has stays. */
void approval_withdraw(struct flow *f);

/* The handler of UPLINK_APPROVE and UPLINK_DENY. */
int approval_answered(void *arg, struct msg *msg);

#endif
