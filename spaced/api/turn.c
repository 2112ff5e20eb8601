/* A retry waits for the request that it repeats, to learn what that did. */

#include <string.h>

#include "turn.h"

/* Oldest first: of those that are alike, it is the first one's turn. */
static TAILQ_HEAD(, exchange) line = TAILQ_HEAD_INITIALIZER(line);

static struct exchange *
first_like(const struct exchange *x)
{
	struct exchange *other;

	TAILQ_FOREACH(other, &line, turning)
		if (strcmp(other->client, x->client) == 0 &&
		    strcmp(other->turn_key, x->turn_key) == 0)
			break;
	return (other);
}

void
turn_take(struct exchange *x, const char *key, step_fn *fn)
{
	x->turn_key = key;
	x->on_turn = fn;
	TAILQ_INSERT_TAIL(&line, x, turning);
	if (first_like(x) == x)
		fn(x);
}

void
turn_return(struct exchange *x)
{
	struct exchange *next;
	int had_turn;

	if (x->turn_key == NULL)
		return;
	had_turn = first_like(x) == x;
	TAILQ_REMOVE(&line, x, turning);
	/* One that has failed meanwhile passes the turn on when it is freed. */
	if (had_turn && (next = first_like(x)) != NULL && !next->answered)
		next->on_turn(next);
}
