#ifndef REQUEST_H
#define REQUEST_H

/* Clients' connections and requests, and who may ask what. */

#include <sys/types.h>

#include <bsd/sys/queue.h>

#include <jansson.h>

#include "base/text.h"
#include "config/config.h"
#include "ipc/attr.h"
#include "proto/api.h"
#include "proto/machine.h"
#include "core/error.h"
#include "core/session.h"

#define ACCESS_ENDED "permission denied: a reload has ended your access"
#define NO_SESSION                                                             \
	"the session has ended, or the link was used or has expired; sign in " \
	"again"

struct conn {
	LIST_ENTRY(conn) entry;
	struct peer *relay;	/* control, api or cluster */
	char client[NAME_SIZE]; /* as api or another node says; or empty */
	int by_key;		/* the client used some node's API */
	int by_session;		/* and did so in a session of the console */
	char session[SESSION_ID_SIZE]; /* its id, if it is this node's */
	int is_inbound, is_relayed;    /* from another node; see cluster.h */
	uint32_t number;
	uint32_t *ids; /* as in CONTROL_OPENED */
	size_t nids;
	struct request *request;
	LIST_HEAD(, stream) streams;
	size_t nstreams;
	int has_tied;
	/* What a visitor has asked for, and has shown; see ports.h. */
	uint16_t port;
	char port_token[URL_TOKEN_LEN + 1];
	/* Between CTL_REWIND_BEGIN and END: the ids of what it may rewind. */
	char rewind_sandbox[ID_SIZE], rewind_checkpoint[ID_SIZE];
};

/* A request lives until it is answered, even if its sender has gone. */
struct request {
	TAILQ_ENTRY(request) entry;
	struct requests *parked; /* the list that the request is parked on */
	struct op *queued;	 /* its operation, until that starts */
	struct conn *conn;	 /* NULL once the sender has gone */
	uint32_t type;
	struct buf body;
	struct attrs args;

	uid_t uid;
	char client[NAME_SIZE];
	int is_admin;		 /* root, and not acting as a client */
	struct sandbox *sandbox; /* the sandbox that the request names */
};

TAILQ_HEAD(requests, request);

typedef void request_fn(struct request *request);

/* Put off a request that has not begun.  It is dropped if its sender goes. */
void request_park(struct request *request, struct requests *parked);

/* Dispatch a request again, at the next turn of the loop. */
void request_retry(struct request *request);
extern request_fn *request_dispatcher;

/* Set the request's client and is_admin from the config in force. */
const struct error *request_identify(struct request *request);

/* Whether the config in force lets whoever holds conn act as that client. */
int conn_may_act_as(const struct conn *conn, const char *client);

/* Whether it is that of VISITOR_CLIENT. */
int conn_is_visitor(const struct conn *conn);

/* request_client() is NULL for root, who may use and see everything. */
const struct client_config *request_client(const struct request *request);
int request_may_use(const struct request *request, const char *template);
int request_may_approve_any(const struct request *request);
int request_may_see(const struct request *request, const char *owner);

/* Each of these answers the request and frees it, and value too. */
void request_reply(struct request *request, json_t *value);
/* This one waits until the database would outlast a power cut. */
void request_promise(struct request *request, json_t *value);
void request_send(struct request *request, uint32_t type, int fd,
    const void *data, size_t len);
/* ERROR_DENIED and ERROR_LIMIT are audited, as refusals. */
void request_fail(struct request *request, const struct error *error);
#define request_failf(request, ...) \
	request_fail(request, error_new(__VA_ARGS__))

/* Past a rate, refusals are only counted.  The count is logged each second. */
void refusal_audit(const char *client, uid_t uid, const char *text);
void refusals_flush(void);

void conn_send(const struct conn *conn, uint32_t type, const struct buf *body);

#endif
