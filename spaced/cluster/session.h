#ifndef SESSION_H
#define SESSION_H

/*
 * A session is a connection of this node's own clients, as far as it reaches
 * beyond the engine.  Its errand is the request that it has outstanding.
 */

#include "ipc/attr.h"
#include "ipc/peer.h"
#include "node_conn.h"

#define SESSION_HANDLERS 64

struct routed_request;

typedef void routed_fn(struct routed_request *request, struct msg *answer);

/* It lives until it is answered, even if its session does not. */
struct routed_request {
	struct session *session; /* NULL once that has closed */
	struct caller caller;
	uint32_t type;
	struct buf body;
	struct attrs args;

	/* What it has found out so far.  Each may be NULL. */
	json_t *excluded; /* nodes, by name, that would not take it */
	char *last_error; /* the latest reason for that */
	enum error_code last_error_code;
	char *sandbox_id; /* the id of its sandbox */
	struct node *tried;
	unsigned int rounds;

	routed_fn *next;
	struct {
		uint32_t type;
		struct buf body;
		routed_fn *next;
	} placing;
};

/* Add to a table that has room for SESSION_HANDLERS more. */
void sessions_add_handlers(struct peer_handler *table);

/*
 * Ask on the session's leg to that node, and run next with the answer.  Once
 * the session has closed, the errand ends instead.
 */
void routed_ask(struct routed_request *request, struct node *node,
    uint32_t type, const struct buf *body, routed_fn *next);

/* The errand's own request, whose answer is the client's. */
void routed_send(struct routed_request *request, struct node *node);

/* Where its session has begun a trial, or NULL. */
struct node *routed_rewind_node(const struct routed_request *request);

void routed_keep_error(
    struct routed_request *request, const struct msg *answer);
void routed_set_arg(
    struct routed_request *request, uint32_t key, const char *value);
int routed_may_see(const struct routed_request *request, const char *client);

/* Each answers the errand and frees it.  value is used up. */
void routed_pass(struct routed_request *request, struct msg *answer);
void routed_reply(struct routed_request *request, json_t *value);
void routed_fail(struct routed_request *request, enum error_code code,
    const char *fmt, ...) PRINTF_LIKE(3, 4);

#endif
