#ifndef POLICY_EXPLAIN_H
#define POLICY_EXPLAIN_H

/* Telling people and models what would have been allowed instead. */

#include "policy/policy.h"

#define HINT_SIZE 300

/*
 * For a denial, describe the rule that made it, or else the one that came
 * nearest to allowing it; or write "".  What request lacks is 0.
 */
void policy_hint(char dst[HINT_SIZE], const struct policy *policy,
    const struct policy_request *request, const struct verdict *verdict);

#endif
