/*
 * Placement.  Every node does it for itself, by reports that are a little old.
 * So it takes the emptier of two at random, and not the emptiest, which all
 * would rush to.
 */

#include <stdlib.h>

#include "place.h"
#include "record.h"
#include "util.h"

static json_t *
template_of(const struct node *node, const struct wish *wish)
{
	if (wish->template == NULL)
		return (NULL);
	return (json_object_get(
	    json_object_get(node->report, "templates"), wish->template));
}

static int64_t
memory_of(const struct node *node, const struct wish *wish)
{
	return (wish->template != NULL ?
		number_of(template_of(node, wish), "memory") :
		wish->memory);
}

static double
share(const struct node *node, const char *key, int64_t more)
{
	double used = number_of(json_object_get(node->report, "used"), key);
	double limit = number_of(json_object_get(node->report, "limits"), key);

	return (limit > 0 ? (used + (double)more) / limit : 2);
}

/* Of its tighter limit, with the sandbox. */
static double
fullness(const struct node *node, const struct wish *wish)
{
	double a = share(node, "sandboxes", 1);
	double b = share(node, "memory", memory_of(node, wish));

	return (a > b ? a : b);
}

/* 0 if it will not do; more if it answers, and more with a standby. */
static int
merit(const struct node *node, const struct wish *wish, int64_t now)
{
	if (!node_is_up(node) || flag_of(node->report, "draining") ||
	    json_object_get(wish->passed, node->name) != NULL ||
	    (wish->template != NULL && template_of(node, wish) == NULL) ||
	    fullness(node, wish) > 1 || share(node, "disk", 0) >= 1)
		return (0);
	if (node->shunned_until > now)
		return (1);
	return (2 + (number_of(template_of(node, wish), "standbys") > 0));
}

static void
add(json_t *object, const char *key, int64_t more)
{
	int64_t sum;

	if (!__builtin_add_overflow(number_of(object, key), more, &sum) &&
	    sum >= 0)
		json_integer_set(json_object_get(object, key), sum);
}

struct node *
place(const struct wish *wish)
{
	struct node *node, *pair[2] = { NULL };
	int64_t now = monotonic_ms();
	uint32_t seen = 0, slot;
	int best = 1, m;

	TAILQ_FOREACH(node, &nodes, entry) {
		if ((m = merit(node, wish, now)) < best)
			continue;
		if (m > best)
			seen = 0;
		best = m;
		slot = seen < 2 ? seen : arc4random_uniform(seen + 1);
		if (slot < 2)
			pair[slot] = node;
		seen++;
	}
	if (seen == 0)
		return (NULL);
	node =
	    pair[seen > 1 && fullness(pair[1], wish) < fullness(pair[0], wish)];
	add(json_object_get(node->report, "used"), "sandboxes", 1);
	add(json_object_get(node->report, "used"), "memory",
	    memory_of(node, wish));
	add(template_of(node, wish), "standbys", -1);
	return (node);
}
