/* spaced.yaml: a rule's push and push_options.  Runs wherever config.c does. */

#include <string.h>

#include "base/text.h"
#include "base/util.h"
#include "policy/egress_read.h"
#include "policy/policy_path.h"

static void
read_patterns(struct ydoc *doc, const struct ynode *node, struct strings *list)
{
	const struct ynode *items;
	size_t n = ydoc_words(doc, node, EGRESS_LIST_MAX, &items);
	const char *pattern;

	for (size_t i = 0; i < n; i++) {
		pattern = ydoc_string(doc, &items[i], "");
		if (*pattern == '\0' || strlen(pattern) > PATTERN_LEN_MAX ||
		    !text_is_printable(pattern))
			ydoc_fail(doc, &items[i],
			    "expected one line of up to %d bytes",
			    PATTERN_LEN_MAX);
		strings_add(list, xstrdup(pattern));
	}
}

void
egress_read_push(struct ydoc *doc, const struct ynode *node, struct rule *rule)
{
	const struct ynode *push = ynode_get(node, "push");
	const struct ynode *options = ynode_get(node, "push_options");
	const char *ref;

	rule->limits_push = push != NULL;
	read_patterns(doc, push, &rule->push);
	read_patterns(doc, options, &rule->push_options);
	if (push == NULL && options != NULL)
		ydoc_fail(doc, options, "this goes with push");
	for (size_t i = 0; i < rule->push.n; i++) {
		ref = rule->push.v[i];
		if (strncmp(ref, "refs/", strlen("refs/")) != 0 && *ref != '*')
			ydoc_fail(doc, push,
			    "give a ref's whole name, such as "
			    "\"refs/heads/%.64s\"",
			    ref);
	}
}
