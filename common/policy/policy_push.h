#ifndef POLICY_PUSH_H
#define POLICY_PUSH_H

/* What the rules with a "push" let a git push touch. */

#include "policy/policy.h"

/* Every one of these binds the push.  They point into the config. */
struct push_limits {
	const struct rule **rules;
	size_t nrules;
};

/*
 * Find the rules for a push to this path, or with NULL for all of the host's
 * repositories.  The caller frees limits->rules.
 */
void policy_push_limits(const struct policy *policy, const struct host *host,
    uint16_t port, const char *target, struct push_limits *limits);

/* The first rule that does not allow it, or NULL. */
const struct rule *push_limits_ref(
    const struct push_limits *limits, const char *ref);
const struct rule *push_limits_option(
    const struct push_limits *limits, const char *option);

#endif
