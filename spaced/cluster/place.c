/*
 * Placement.  Every node does it for itself, by reports that are a little old.
 * So it takes the emptier of two at random, and not the emptiest, which all
 * would rush to.
 */

#include <stdlib.h>
#include <string.h>

#include "base/record.h"
#include "base/util.h"
#include "place.h"

/* Pauses, after which a sandbox that no report has shown was never made. */
#define PLACED_FOR 3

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
		record_number(template_of(node, wish), "memory") :
		wish->memory);
}

static double
share(const struct node *node, const char *key, double more)
{
	double used = record_number(json_object_get(node->report, "used"), key);
	double limit = record_number(
	    json_object_get(node->report, "limits"), key);

	return (limit > 0 ? (used + more) / limit : 2);
}

/* Of its tighter limit, with the sandbox. */
static double
fullness(const struct node *node, const struct wish *wish)
{
	double a = share(node, "sandboxes", (double)node->placed.sandboxes + 1);
	double b = share(node, "memory",
	    node->placed.memory + (double)memory_of(node, wish));

	return (a > b ? a : b);
}

/* 0 if it will not do; more if it answers, and more with a standby. */
static int
merit(const struct node *node, const struct wish *wish, int64_t now)
{
	if (!node_is_up(node) || record_flag(node->report, "draining") ||
	    json_object_get(wish->passed, node->name) != NULL ||
	    (wish->template != NULL && template_of(node, wish) == NULL) ||
	    fullness(node, wish) > 1 || share(node, "disk", 0) >= 1)
		return (0);
	if (node->shunned_until > now)
		return (1);
	return (2 +
	    (record_number(template_of(node, wish), "standbys") >
		node->placed.sandboxes));
}

/* Returns how many are the best, and lists them in fit. */
static uint32_t
select_best(const struct wish *wish, int64_t now, struct node **fit)
{
	struct node *node;
	uint32_t n = 0;
	int best = 1, m;

	TAILQ_FOREACH(node, &nodes, entry) {
		if (node->placed.until <= now)
			memset(&node->placed, 0, sizeof(node->placed));
		if ((m = merit(node, wish, now)) < best)
			continue;
		if (m > best)
			n = 0;
		best = m;
		fit[n++] = node;
	}
	return (n);
}

struct node *
place(const struct wish *wish)
{
	struct node *node, *other, **fit;
	int64_t now = monotonic_ms();
	uint32_t n = 1, first;

	TAILQ_FOREACH(node, &nodes, entry)
		n++;
	fit = xcalloc(n, sizeof(struct node *));
	if ((n = select_best(wish, now, fit)) > 0) {
		node = fit[first = arc4random_uniform(n)];
		other = fit[(first + 1 + arc4random_uniform(n - 1)) % n];
		if (fullness(other, wish) < fullness(node, wish))
			node = other;
		if (node->placed.sandboxes++ == 0)
			node->placed.until = now + PLACED_FOR * nodes_pause();
		node->placed.memory += (double)memory_of(node, wish);
	}
	free(fit);
	return (node);
}
