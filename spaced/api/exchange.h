#ifndef EXCHANGE_H
#define EXCHANGE_H

/*
 * One HTTP request and its answer.  An exchange is freed only from the event
 * loop, never by a call here, and once it is answered no callback runs for it.
 */

#include <bsd/sys/queue.h>

#include "base/log.h"
#include "base/text.h"
#include "http/http.h"
#include "dialect.h"

struct exchange;

typedef void step_fn(struct exchange *x);

struct exchange {
	char *method, *authority, *path, *query;
	struct buf fields;
	int64_t length;	     /* of the body, or -1 if that is not known */
	const char *address; /* the client's */
	enum dialect dialect;
	char *next_token; /* to go with the answer */
	int answered;

	/* Take from the body's front, and call exchange_wake() for more. */
	struct buf body;
	int body_ended;

	/* What route.c has found out. */
	const struct route *route;
	char client[NAME_SIZE];
	char *subject;	 /* the sandbox or snapshot that it names */
	char *detail;	 /* what a second * of its route stands for */
	json_t *params;	 /* of the query */
	json_t *request; /* the body, or its first frame */
	json_t *sandbox; /* as the engine shows it */
	char *trouble;	 /* why a stream to it could not be opened */

	/* ports.c's.  port is 0 in a request of the API's own. */
	uint16_t port;
	int is_visitor;	  /* the engine judges it, by its token if any */
	char *token;	  /* for the port, or NULL */
	int needs_cookie; /* a browser has it in the URL */
	int by_cookie;
	int is_head_passed;

	/* sessions.c's.  NULL unless the request has a session's token. */
	const char *session;
	step_fn *on_known;

	/* engine.c's */
	LIST_ENTRY(exchange) asking;
	uint32_t number; /* of its connection to the engine, or 0 */
	uint32_t asked;	 /* the type of its latest request there */
	int asks_as_visitor;
	void (*on_answer)(struct exchange *x, json_t *value);
	char *killed; /* which of the cell's helpers seccomp killed, or NULL */

	/* sandboxes.c's */
	void (*on_resumed)(struct exchange *x, json_t *sandbox);

	/* relay.c's */
	struct relay *relay;
	struct relay **kept; /* where its connection keeps one for the next */

	/* logs.c's */
	struct logs *logs;

	/* share.c's */
	LIST_ENTRY(exchange) sharing;
	int is_counted;
	size_t held;

	/* turn.c's */
	TAILQ_ENTRY(exchange) turning;
	const char *turn_key;
	step_fn *on_turn;

	/* exchange.c's */
	struct conn *conn;
	step_fn *on_body;
	size_t body_max;
	int whole, responding, chunked, is_bodiless, is_upgraded;
	int64_t unsent; /* of the length that the answer has promised, or -1 */
	const unsigned char *lasting; /* the rest of such a body, or NULL */
	unsigned int flags, status;
	int64_t began;
};

/* Accept connections on sock, which does not block. */
void exchange_listen(int sock);

/* From now on, speak TLS with these.  Returns what is wrong, or NULL. */
const char *exchange_use_tls(
    const void *chain, size_t chain_len, const void *key, size_t key_len);

int exchange_has_tls(void);

const char *exchange_field(const struct exchange *x, const char *name);

/*
 * The sender is known, so take its body.  The first runs fn once it is all
 * there; the second whenever there is more, and keeps no more than max waiting.
 */
void exchange_read_whole(struct exchange *x, size_t max, step_fn *fn);
void exchange_read_pieces(struct exchange *x, size_t max, step_fn *fn);
void exchange_wake(struct exchange *x);

/* The whole answer.  value is used up; NULL is no body. */
void exchange_reply(struct exchange *x, unsigned int status, json_t *value);
void exchange_reply_bytes(
    struct exchange *x, unsigned int status, struct buf *body);

/* An answer in parts, all of one status.  Send no more while it is full. */
void exchange_send(
    struct exchange *x, unsigned int status, const void *data, size_t len);
int exchange_is_full(const struct exchange *x);
void exchange_end(struct exchange *x);

/*
 * Begin an answer with these fields and none of the API's.  Its parts follow
 * with status 200, and must come to length unless that is -1.  After status 101
 * the body is whatever else the client sends.
 */
void exchange_begin(struct exchange *x, unsigned int status, int64_t length,
    struct fields fields);

/*
 * A whole answer for anyone, whose body is never freed.  It goes in pieces, so
 * that a stranger who does not read costs little, and can be closed for room.
 */
void exchange_reply_lasting(
    struct exchange *x, const struct buf *body, struct fields fields);

/* Whether the answer has begun, in a dialect that cannot end with an error. */
int exchange_is_committed(const struct exchange *x);

/*
 * At any time.  If the exchange is committed, its connection is reset.  The
 * text gets x->killed appended, since that is the likely cause.
 */
void exchange_fail(struct exchange *x, unsigned int status, const char *fmt,
    ...) PRINTF_LIKE(3, 4);

#endif
