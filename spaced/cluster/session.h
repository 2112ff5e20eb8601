#ifndef SESSION_H
#define SESSION_H

/*
 * A session is a connection of this node's own clients, as far as it reaches
 * beyond the engine.  Its errand is the request that it has outstanding.
 */

#include "ipc/attr.h"
#include "ipc/peer.h"
#include "leg.h"

#define SESSION_HANDLERS 64

struct errand;

typedef void errand_fn(struct errand *errand, struct msg *answer);

/* It lives until it is answered, even if its session does not. */
struct errand {
	struct session *session; /* NULL once that has closed */
	struct caller caller;
	uint32_t type;
	struct buf body;
	struct attrs args;

	/* What it has found out so far.  Each may be NULL. */
	json_t *passed; /* nodes, by name, that would not take it */
	char *trouble;	/* the latest reason for that */
	enum error_code trouble_code;
	char *subject; /* the id of its sandbox */
	struct node *tried;
	unsigned int rounds;

	errand_fn *next;
	struct {
		uint32_t type;
		struct buf body;
		errand_fn *next;
	} placing;
};

/* Add to a table that has room for SESSION_HANDLERS more. */
void sessions_add_handlers(struct peer_handler *table);

/*
 * Ask on the session's leg to that node, and run next with the answer.  Once
 * the session has closed, the errand ends instead.
 */
void errand_ask(struct errand *errand, struct node *node, uint32_t type,
    const struct buf *body, errand_fn *next);

/* The errand's own request, whose answer is the client's. */
void errand_send(struct errand *errand, struct node *node);

/* Where its session has begun a trial, or NULL. */
struct node *errand_trial(const struct errand *errand);

void errand_note(struct errand *errand, const struct msg *trouble);
void errand_replace(struct errand *errand, uint32_t key, const char *value);
int errand_may_see(const struct errand *errand, const char *client);

/* Each answers the errand and frees it.  value is used up. */
void errand_pass(struct errand *errand, struct msg *answer);
void errand_reply(struct errand *errand, json_t *value);
void errand_fail(struct errand *errand, enum error_code code, const char *fmt,
    ...) PRINTF_LIKE(3, 4);

#endif
