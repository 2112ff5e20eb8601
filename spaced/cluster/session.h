#ifndef SESSION_H
#define SESSION_H

/*
 * A session stands for one client's connection to this node, once the engine
 * has passed on one of its requests for routing.  A session has at most one
 * routed request outstanding, and a node_conn to each node that it has used.
 */

#include "ipc/attr.h"
#include "ipc/peer.h"
#include "node_conn.h"

#define SESSION_HANDLERS 128

struct routed_request;

typedef void routed_fn(struct routed_request *request, struct msg *answer);

/* A routed request lives until it is answered, even if its session closes. */
struct routed_request {
	struct session *session; /* NULL once the session has closed */
	struct caller caller;
	uint32_t type;
	struct buf body;
	struct attrs args;

	/* What routing has found out so far.  Each pointer may be NULL. */
	json_t *excluded; /* its keys are nodes that declined */
	char *last_error; /* from routed_keep_error() */
	enum error_code last_error_code;
	char *sandbox_id; /* of the sandbox that it names */
	struct node *tried;
	unsigned int rounds;

	routed_fn *next;
	struct {
		uint32_t type;
		struct buf body;
		routed_fn *next;
	} placing;
};

/* Appends to a table that has room for SESSION_HANDLERS more rows. */
void sessions_add_handlers(struct peer_handler *table);

/*
 * Sends type and body to that node, on the session's connection, and runs next
 * with the answer.  If the session has closed, the request is freed instead.
 */
void routed_ask(struct routed_request *request, struct node *node,
    uint32_t type, const struct buf *body, routed_fn *next);

/*
 * Sends the request itself to that node, and passes the answer to the client.
 */
void routed_send(struct routed_request *request, struct node *node);

/* Returns the node on which the session last began a rewind, or NULL. */
struct node *routed_rewind_node(const struct routed_request *request);

/* Remembers a node's failure, to report if no other node does better. */
void routed_keep_error(
    struct routed_request *request, const struct msg *answer);

/* Replaces an attribute of the request, such as a name by its id. */
void routed_set_arg(
    struct routed_request *request, uint32_t key, const char *value);

/* Whether the caller may see what belongs to that client. */
int routed_may_see(const struct routed_request *request, const char *client);

/*
 * Each of these answers the client and frees the request.  value is released.
 */
void routed_pass(struct routed_request *request, struct msg *answer);
void routed_reply(struct routed_request *request, json_t *value);
void routed_fail(struct routed_request *request, enum error_code code,
    const char *fmt, ...) PRINTF_LIKE(3, 4);

#endif
