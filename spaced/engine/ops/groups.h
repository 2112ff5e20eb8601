#ifndef GROUPS_H
#define GROUPS_H

/* Security groups: who may have which, and what they come to. */

#include "sandbox/op.h"

void groups_start(struct op *op);
void groups_policy(struct request *request);

/* An array of those that the request names, or else of its client's defaults.
 */
const struct error *groups_requested(
    const struct request *request, json_t **groups);

#endif
