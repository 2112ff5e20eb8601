#ifndef ROUTE_H
#define ROUTE_H

/* What requests there are, and what is settled before each one's own code. */

#include "exchange.h"

#define ROUTE_JSON_MAX	 (1 << 20)
#define ROUTE_SEARCH_MAX 256
#define ROUTE_INPUT_MAX	 (8 << 20) /* of a message with a command's input */

#define ROUTE_SANDBOX	  0x01 /* its subject is a sandbox, which must exist */
#define ROUTE_EVEN_FAILED 0x02
#define ROUTE_GUEST	  0x04 /* for a running guest, by its token */
#define ROUTE_PASSIVE	  0x08 /* it wakes no sandbox */
#define ROUTE_SIGNED	  0x10 /* a signature will do for the token */
#define ROUTE_RAW	  0x20 /* its body is a relay's input */
#define ROUTE_FRAMES	  0x40 /* and so are the frames after its first */
#define ROUTE_LARGE	  0x80
#define ROUTE_BEARER	  0x100 /* the key may also come as Prometheus sends it */
#define ROUTE_CONTEXTS	  0x200 /* the SDKs send it only the token for ports */
#define ROUTE_VOLUME	  0x4000 /* its subject is a volume, by that one's token */
#define ROUTE_EVEN_ENDED  0x8000

struct route {
	const char *method;
	const char *path; /* a * is its subject, and a second its detail */
	step_fn *fn;
	int flags;
	enum dialect dialect;
	const char *fields, *params; /* as for form_check(); NULL is none */
	uint32_t type;		     /* what a shared fn asks of the engine */
};

/* Each ends with a row of zeros. */
extern const struct route sandbox_routes[], snapshot_routes[], group_routes[];
extern const struct route approval_routes[], history_routes[];
extern const struct route process_routes[], file_routes[], metrics_routes[];
extern const struct route volume_routes[], usage_routes[], log_routes[];
extern const struct route build_routes[], template_routes[];
extern const struct route native_routes[], session_routes[];

/* Answer a request whose head has come, or ask for its body. */
void route_dispatch(struct exchange *x);

/* form_check(), of an object or NULL.  Returns -1 with the exchange failed. */
int route_check(struct exchange *x, json_t *object, const char *list);

/* Take the next frame of the body as x->request.  Returns 1, 0 or as above. */
int route_next_frame(struct exchange *x, const char *list);

/* Find the subject, waking it if that is called for, and run the route. */
void route_find_subject(struct exchange *x);

/* No stream was opened, perhaps as the sandbox has just paused or ended. */
void route_look_again(struct exchange *x, const char *trouble);

/* Fail with status 401, and have the audit log say so. */
void route_deny(struct exchange *x, const char *why);

/* Fail in the words by which the SDKs know that a sandbox is gone. */
void route_not_found(struct exchange *x, const char *reason);

/* How the body is compressed, or NULL. */
const char *route_encoding(const struct exchange *x);

/* A member of a request, or NULL: an empty string counts as absent. */
const char *route_text(const json_t *object, const char *key);

/* Add a member that is a number of such units, if there is one. */
void route_add_number(const json_t *object, const char *name, struct buf *args,
    uint32_t key, uint64_t unit);

/* Add COLD if the request has "memory": false. */
void route_add_cold(const struct exchange *x, struct buf *args);

/* Add FORCE if the query has force=true.  Returns as route_check(). */
int route_add_force(struct exchange *x, struct buf *args);

/* These return as route_check().  *n stays if the query has no such member. */
int route_param_number(
    struct exchange *x, const char *name, uint64_t max, uint64_t *n);
int route_check_search(struct exchange *x);

/* Add each member of a map as KEY=VALUE.  Returns as route_check(). */
int route_add_pairs(
    struct exchange *x, struct buf *args, uint32_t key, json_t *map);

#endif
