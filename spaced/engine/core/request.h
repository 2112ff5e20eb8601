#ifndef REQUEST_H
#define REQUEST_H

/* Clients' connections and requests, and who may ask what. */

#include <sys/types.h>

#include <bsd/sys/queue.h>

#include <jansson.h>

#include "base/log.h"
#include "base/text.h"
#include "config/config.h"
#include "ipc/attr.h"

#define ACCESS_ENDED "permission denied: a reload has ended your access"

struct conn {
	LIST_ENTRY(conn) entry;
	struct peer *relay;	    /* control, api or cluster */
	char client[NAME_SIZE];	    /* as api or another node says; or empty */
	int by_key;		    /* it came through some node's API */
	int is_visitor, is_relayed; /* through cluster; see cluster.h */
	int has_sessions;	    /* remote.c's */
	uint32_t number;
	uint32_t *ids; /* as in CONTROL_OPENED */
	size_t nids;
	struct request *request;
	LIST_HEAD(, stream) streams;
	size_t nstreams;
	int has_tied;
	struct trial *trial;
};

/* It lives until it is answered, even if its sender does not wait for that. */
struct request {
	TAILQ_ENTRY(request) entry;
	struct requests *parked; /* the list, if it has not been begun */
	struct conn *conn;	 /* NULL once the sender has gone */
	uint32_t type;
	struct buf body;
	struct attrs args;
	int64_t arrived; /* wall time */
	uid_t uid;
	char client[NAME_SIZE];
	int is_admin;		 /* root, and not acting as a client */
	struct sandbox *sandbox; /* the one that it names */
};

TAILQ_HEAD(requests, request);

void requests_use_control(int channel);
void requests_use_api(int channel);
void requests_use_cluster(int channel);
void requests_start(void);

/* Refuse whatever comes from now on. */
void requests_stop(void);

/*
 * Put it off, with nothing done; it is dropped if its sender goes.  And try
 * each of them afresh, at the next turn of the loop.
 */
void request_park(struct request *request, struct requests *parked);
void requests_retry(struct requests *parked);

/* Whether any are about to be tried afresh. */
int requests_are_due(void);

/* Whether the config in force lets whoever holds conn act as that client. */
int conn_may_act_as(const struct conn *conn, const char *client);

/* NULL for root. */
const struct client_config *request_client(const struct request *request);
int request_may_use(const struct request *request, const char *template);
int request_may_see(const struct request *request, const char *owner);

/* Each of these answers the request and frees it.  value is used up. */
void request_reply(struct request *request, json_t *value);
void request_send(struct request *request, uint32_t type, int fd,
    const void *data, size_t len);
void request_fail(struct request *request, const char *fmt, ...)
    PRINTF_LIKE(2, 3);

/* As request_fail(), for what a rule or a limit forbids: it is audited. */
void request_refuse(struct request *request, const char *fmt, ...)
    PRINTF_LIKE(2, 3);

void conn_send(const struct conn *conn, uint32_t type, const struct buf *body);

#endif
