/* Hints about denials.  The request is a guest's, and none of it is quoted. */

#include <sys/param.h>

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/util.h"
#include "policy/policy_explain.h"
#include "policy/policy_path.h"
#include "policy/policy_rule.h"

#define ITEMS_SHOWN 4

/* Each outweighs all that are below it. */
#define NEAR_METHOD 1
#define NEAR_BYTE   2 /* for each that a path begins with */
#define NEAR_PATH   (NEAR_BYTE * (PATTERN_LEN_MAX + 1))
#define NEAR_PORT   (2 * NEAR_PATH)
#define NEAR_LABEL  (2 * NEAR_PORT) /* for each that a host ends with */
#define NEAR_HOST   (NEAR_LABEL * HOST_SIZE)

static size_t
shared_labels(const char *a, const char *b)
{
	size_t i = strlen(a), j = strlen(b), labels = 0;

	while (i > 0 && j > 0 && a[--i] == b[--j])
		labels += (i == 0 || a[i - 1] == '.') &&
		    (j == 0 || b[j - 1] == '.');
	return (labels);
}

/*
 * Whether name is domain, or beneath it.  Mere siblings may have different
 * owners, as under co.uk or github.io.
 */
static int
is_within(const char *name, const char *domain)
{
	return (shared_labels(name, domain) == shared_labels(domain, domain));
}

static int
has_method_in_any_case(const struct rule *rule, const char *method)
{
	for (size_t i = 0; method != NULL && i < rule->methods.n; i++)
		if (strcasecmp(rule->methods.v[i], method) == 0)
			return (1);
	return (0);
}

static size_t
path_nearness(const char *pattern, const struct policy_request *request)
{
	size_t n = 0;

	if (path_matches(pattern, 0, request->target,
		MIN(request->target_len, PATH_LEN_MAX), 0))
		return (NEAR_PATH);
	while (n < request->target_len && pattern[n] != '\0' &&
	    pattern[n] == request->target[n])
		n++;
	return (n * NEAR_BYTE);
}

static const char *
nearest_path(
    const struct rule *rule, const struct policy_request *request, size_t *best)
{
	const char *found = NULL;
	size_t n;

	*best = rule->paths.n == 0 ? NEAR_PATH : 0;
	for (size_t i = 0; request->target != NULL && i < rule->paths.n; i++)
		if ((n = path_nearness(rule->paths.v[i], request)) > *best) {
			*best = n;
			found = rule->paths.v[i];
		}
	return (found);
}

/* 0 for a rule of some other domain. */
static size_t
nearness(const struct rule *rule, const struct policy_request *request)
{
	size_t near = 0, path;

	if (rule_has_host(rule, request->host))
		near = NEAR_HOST;
	else if (rule->host != NULL &&
	    (is_within(rule->host, request->host->name) ||
		is_within(request->host->name, rule->host)))
		near = NEAR_LABEL *
		    shared_labels(rule->host, request->host->name);
	if (rule->deny || near < 2 * NEAR_LABEL)
		return (0);
	nearest_path(rule, request, &path);
	if (rule_has_port(rule, request->port))
		near += NEAR_PORT;
	if (rule->methods.n == 0 ||
	    has_method_in_any_case(rule, request->method))
		near += NEAR_METHOD;
	return (near + path);
}

PRINTF_LIKE(2, 3)
static void
add(char dst[HINT_SIZE], const char *fmt, ...)
{
	size_t len = strlen(dst);
	va_list ap;

	va_start(ap, fmt);
	vsnprintf(dst + len, HINT_SIZE - len, fmt, ap);
	va_end(ap);
}

/* first, if any, is one of the list. */
static void
add_list(char dst[HINT_SIZE], const struct strings *list, const char *first)
{
	size_t shown = 0;

	if (first != NULL)
		add(dst, "%s", first);
	shown += first != NULL;
	for (size_t i = 0; i < list->n && shown < ITEMS_SHOWN; i++)
		if (list->v[i] != first)
			add(dst, "%s%s", shown++ > 0 ? ", " : "", list->v[i]);
	if (shown < list->n)
		add(dst, " and %zu more", list->n - shown);
}

static void
describe(char dst[HINT_SIZE], const struct rule *rule,
    const struct policy_request *request)
{
	size_t near;

	if (rule->methods.n > 0)
		add_list(dst, &rule->methods, NULL);
	else if (rule->protocol != PROTOCOL_HTTP)
		add(dst, "%s", protocol_name(rule->protocol));
	else
		add(dst, "any request");
	add(dst, " to %s", rule->host != NULL ? rule->host : "its networks");
	if (!rule->deny && !rule_has_port(rule, request->port))
		for (size_t i = 0; i < MIN(rule->nports, ITEMS_SHOWN); i++) {
			add(dst, "%s%u", i > 0 ? ", " : " on port ",
			    rule->ports[i].first);
			if (rule->ports[i].last != rule->ports[i].first)
				add(dst, "-%u", rule->ports[i].last);
		}
	if (rule->paths.n > 0)
		add(dst, " for ");
	add_list(dst, &rule->paths, nearest_path(rule, request, &near));
}

void
policy_hint(char dst[HINT_SIZE], const struct policy *policy,
    const struct policy_request *request, const struct verdict *verdict)
{
	const struct rule *const *rule = policy_rules(policy), *found = NULL;
	size_t best = 0, near;

	dst[0] = '\0';
	if (verdict->allow)
		return;
	if (verdict->rule != NULL && verdict->rule->deny) {
		add(dst, "rule %s denies ", verdict->rule->name);
		describe(dst, verdict->rule, request);
		return;
	}
	for (; verdict->is_by_default && *rule != NULL; rule++)
		if ((near = nearness(*rule, request)) > best) {
			best = near;
			found = *rule;
		}
	if (found == NULL)
		return;
	if (has_method_in_any_case(found, request->method) &&
	    !strings_contain(&found->methods, request->method))
		add(dst, "methods are case-sensitive; ");
	add(dst, "the nearest rule, %s, allows%s ", found->name,
	    found->asks ? ", once approved," : "");
	describe(dst, found, request);
}
