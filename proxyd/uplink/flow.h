#ifndef FLOW_H
#define FLOW_H

/*
 * One of edge's streams that leads to a server: an HTTP exchange or a tunnel.
 * It is judged, given an origin, and judged again whenever the grant changes.
 */

#include "base/text.h"
#include "../filter/filter.h"
#include "../filter/git_fetch.h"
#include "../link.h"
#include "record.h"
#include "resolve.h"

/* The server is not read while this much of its reply waits for edge. */
#define FLOW_REPLY_MAX ((size_t)64 << 10)

enum flow_kind { FLOW_HTTP, FLOW_TLS, FLOW_TCP, FLOW_POSTGRES };

/* Why there is no answer from the server, as RFC 9209 would say it. */
struct failure {
	unsigned int status;
	const char *error, *why;
};

struct flow {
	struct link_stream link; /* first */
	TAILQ_ENTRY(flow) entry;
	enum flow_kind kind;
	struct link_place place;
	struct address dialled; /* by the guest */
	struct host host;
	struct verdict verdict;
	char credential[NAME_SIZE]; /* that it was sent with */
	int recorded;
	int64_t write_reported; /* when the engine was last told; or 0 */
	struct address logged;	/* the one in its latest line */

	/* See approval.h. */
	uint32_t ask_id; /* not 0 while it waits */
	struct event *unanswered;
	char *approval; /* who gave it; or NULL */

	struct event *token_wait; /* while its credential has none */
	int token_is_late;

	struct resolve_wait wait;
	struct addresses addresses; /* that it may be reaching */
	struct origin *origin;
	LIST_ENTRY(flow) on_origin;
	int started;  /* its origin is connected */
	int unshared; /* do not wait for another's HTTP/2 */
	int retries;
	void *carried; /* the carrier's own */

	/* For HTTP: as edge sent it, and as the server is to get it. */
	struct link_request request;
	struct head head;
	struct buf kept, fields;
	char authority[HOST_SIZE + 8];

	/* With Expect: 100-continue. */
	struct event *continue_timer;
	int continued; /* the guest has been asked for its body */
	int invited;   /* and it was the server that asked */
	int body_held; /* the server has yet to ask, or has refused */

	/* HTTP/2's error codes, each to be passed to the other side. */
	int guest_reset, server_reset;
	uint32_t guest_error, server_error;

	struct postgres *login;
	int login_heard; /* the guest has said where it wants to log in */

	/* From the guest.  The first bytes are kept, for another try. */
	struct buf body, body_trailers;
	size_t body_sent;
	int64_t body_total;
	int body_ended, body_spent;

	/* See inspect.h. */
	int inspecting, was_inspected;
	size_t body_credited; /* of body, to edge, before it was sent */
	size_t charged;
	unsigned int answer_status; /* not 0 if the gateway itself answers */
	const char *answer_type;

	struct signing *signing; /* once it has been signed for AWS */

	enum git_fetch fetch; /* with verdict.is_fetch: whether it is one */

	/* For a git push. */
	struct push *push;
	size_t push_read; /* of body */
	const char *push_error;
	int has_refs; /* all of its list has been read */

	/* From the server, and not yet filtered. */
	struct filter *filter;
	struct buf reply, reply_trailers;
	enum {
		REPLY_OPEN,
		REPLY_WHOLE,
		REPLY_CUT,
		REPLY_DELIVERED
	} reply_state;
	int responding; /* edge has the head, or needs none */
	int interims;
	int grpc;	 /* the reply is gRPC's, with its status in trailers */
	int tunnel;	 /* each way ends by itself */
	int unread;	 /* the filter cannot see into it */
	int partly_read; /* a secret could pass in a range, coding or charset */
	struct range *range; /* the guest's, if a wider one was sent */
	int ranges_items;    /* its Range, which was sent, is not of bytes */

	/* The reply's head, while the filter has it wait. */
	struct head waiting;
	struct buf waiting_text;
	struct event *waited;
};

/* flow.c.  Returns NULL if there are too many. */
struct flow *flow_new(
    uint32_t id, enum flow_kind kind, const struct link_place *place);
void flow_free(struct flow *f);
void flow_wake(struct flow *f); /* may free it */
/* Whether a reply that cannot be searched in full is to be refused. */
int flow_is_guarded(const struct flow *f);

/* From edge; these may free it too. */
void flow_add_body(struct flow *f, const void *data, size_t len);
void flow_end_body(struct flow *f, const struct fields *trailers);

/* For carriers: the body that is yet to be sent, and that some now has been. */
const unsigned char *flow_body(const struct flow *f, size_t *len);
void flow_sent(struct flow *f, size_t len);

/* Each ends it as far as the caller is concerned. */
void flow_fail(struct flow *f, struct failure failure);
void flow_lost(struct flow *f, int unprocessed, struct failure failure);

/* judge.c.  Any may free it. */
void flow_start(struct flow *f);
void flow_route(struct flow *f);
void flows_review(void);
/* If it may change something outside, tell the engine before it does. */
void flow_report_write(struct flow *f);
/* Log its verdict, which denies, and tell the guest. */
void flow_deny(struct flow *f, unsigned int status, const char *error);
struct record flow_describe(const struct flow *f); /* until the next call */
void flow_record(struct flow *f, const char *reason);
/* Whether its verdict lets it use a connection to one of these. */
int flow_may_reach(const struct flow *f, const struct addresses *addresses);
int verdict_deny(struct verdict *verdict, const char *reason); /* returns 0 */

TAILQ_HEAD(flows, flow);
extern struct flows flows;

/* request.c.  The last two set f->verdict, and return whether it allows. */
void request_keep(
    struct flow *f, const struct msg *msg, const struct link_request *request);
int request_judge(struct flow *f);
int request_prepare(struct flow *f);
int request_keep_trailers(struct flow *f, const struct fields *trailers);
/* Append a value for Proxy-Authorization; returns -1 if there is none. */
int request_proxy_login(const struct credential *c, struct buf *value);

/* reply.c.  Those that return -1 have freed the flow, or cut it loose. */
int reply_head(struct flow *f, const struct head *head);
/* Its request is about to be sent, and may wait for a 100. */
void reply_expect(struct flow *f);
/* The server has sent a 100. */
void reply_invite(struct flow *f);
/* The server has said all, or has failed: part from the origin, and deliver. */
void reply_end(struct flow *f, const struct fields *trailers);
void reply_cut(struct flow *f);
/* Likewise, but its connection is gone, and a gRPC call is told so. */
void reply_lost(struct flow *f);
int reply_deliver(struct flow *f);
void reply_refuse(struct flow *f, struct failure failure);
/* Send a short reply of our own, and free the flow. */
void reply_with(struct flow *f, struct head *head, const void *body);
void reply_trim(void);

/* login.c: PostgreSQL, before there is an origin. */
void login_hear_guest(struct flow *f);

#endif
