#ifndef POLICY_INTERNAL_H
#define POLICY_INTERNAL_H

/* What policy.c shares with policy_request.c, and with nothing else. */

#include "policy/narrowing.h"
#include "policy/policy.h"

struct policy {
	const struct egress *egress;
	const struct rule **rules; /* in the config's order */
	size_t nrules;
	struct narrowing narrowing;
};

#define RULE_FOREACH(rule, policy)                                        \
	for (const struct rule **next_ = (policy)->rules, *(rule) = NULL; \
	     ((rule) = *next_++) != NULL;)

/* Each of these makes the verdict a denial, and returns 0. */
int policy_deny(
    struct verdict *verdict, const struct rule *rule, const char *reason);
int policy_deny_by(struct verdict *verdict, const struct rule *rule);
int policy_deny_by_default(
    const struct policy *policy, struct verdict *verdict, const char *reason);

/*
 * Add a rule that allows.  The verdict names the rule that has a credential, or
 * else the closest.  Returns 0 if the verdict has become a denial instead.
 */
int verdict_add(struct verdict *verdict, const struct rule *rule);

/* Have a rule's redactions and networks apply.  Returns as verdict_add(). */
int verdict_keep(struct verdict *verdict, const struct rule *rule);

/* Apply the sandbox's own deny_out to a verdict.  Returns verdict->allow. */
int verdict_narrow(const struct policy *policy, const struct host *host,
    struct verdict *verdict);

#endif
