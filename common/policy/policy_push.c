/* The verdict on a git push.  Its path, refs and options are the guest's. */

#include <string.h>
#include <strings.h>

#include "base/util.h"
#include "policy/policy_path.h"
#include "policy/policy_push.h"

#define SUFFIX	   ".git"
#define SUFFIX_LEN (sizeof(SUFFIX) - 1)

static int
rule_matches(
    const struct rule *rule, unsigned int steps, const char *path, size_t len)
{
	for (size_t i = 0; i < rule->paths.n; i++)
		if (path_matches(rule->paths.v[i], steps, path, len, 1))
			return (1);
	return (0);
}

/*
 * Servers take a repository's name with or without ".git", so write the path in
 * its other form.  It has room for that.  Returns the new length.
 */
static size_t
toggle_suffix(char *path, size_t len)
{
	char *slash;
	size_t at;

	while (len > 0 && path[len - 1] == '/')
		len--;
	if ((slash = memrchr(path, '/', len)) == NULL)
		return (len);
	at = slash - path;
	if (at >= SUFFIX_LEN &&
	    strncasecmp(slash - SUFFIX_LEN, SUFFIX, SUFFIX_LEN) == 0) {
		memmove(slash - SUFFIX_LEN, slash, len - at);
		return (len - SUFFIX_LEN);
	}
	memmove(slash + SUFFIX_LEN, slash, len - at);
	memcpy(slash, SUFFIX, SUFFIX_LEN);
	return (len + SUFFIX_LEN);
}

/* Like a denial, it binds if any server could read the path as one of its. */
static int
rule_binds(const struct rule *rule, const char *target)
{
	char path[PATH_LEN_MAX + SUFFIX_LEN];
	size_t len = strcspn(target, "?"), n;
	unsigned int all = path_steps(target, len);

	if (rule->paths.n == 0 || len > PATH_LEN_MAX)
		return (1);
	for (size_t i = 0; i < rule->paths.n; i++)
		all |= path_steps(rule->paths.v[i], strlen(rule->paths.v[i]));
	for (unsigned int steps = all;; steps = (steps - 1) & all) {
		n = path_read(path, target, len, steps);
		if (rule_matches(rule, steps, path, n) ||
		    rule_matches(rule, steps, path, toggle_suffix(path, n)))
			return (1);
		if (steps == 0)
			return (0);
	}
}

void
policy_push_limits(const struct policy *policy, const struct host *host,
    uint16_t port, const char *target, struct push_limits *limits)
{
	const struct rule *rule;

	*limits = (struct push_limits){ 0 };
	for (size_t at = 0;
	     (rule = policy_next_push_rule(policy, host, port, &at)) != NULL;) {
		if (target != NULL && !rule_binds(rule, target))
			continue;
		limits->rules = xreallocarray(
		    limits->rules, limits->nrules + 1, sizeof(*limits->rules));
		limits->rules[limits->nrules++] = rule;
	}
}

static int
patterns_match(const struct strings *patterns, const char *text)
{
	for (size_t i = 0; i < patterns->n; i++)
		if (pattern_matches(patterns->v[i], text))
			return (1);
	return (0);
}

const struct rule *
push_limits_ref(const struct push_limits *limits, const char *ref)
{
	for (size_t i = 0; i < limits->nrules; i++)
		if (!patterns_match(&limits->rules[i]->push, ref))
			return (limits->rules[i]);
	return (NULL);
}

const struct rule *
push_limits_option(const struct push_limits *limits, const char *option)
{
	for (size_t i = 0; i < limits->nrules; i++)
		if (!patterns_match(&limits->rules[i]->push_options, option))
			return (limits->rules[i]);
	return (NULL);
}
