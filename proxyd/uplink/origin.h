#ifndef ORIGIN_H
#define ORIGIN_H

/*
 * A connection to a server, perhaps through the parent proxy.  Those for HTTP
 * are kept for later flows.  Once it is up, a carrier speaks its protocol.
 */

#include "ipc/wire.h"
#include "flow.h"

struct origin;

/* All but run may be NULL.  No origin is freed while its carrier runs. */
struct carrier {
	void (*run)(struct origin *);
	void (*open)(struct origin *);
	void (*close)(struct origin *);
	int (*has_room)(const struct origin *);
	void (*add)(struct origin *, struct flow *);
	/* Returns -1 if that leaves the connection of no more use. */
	int (*remove)(struct origin *, struct flow *);
};

extern const struct carrier carrier_http1, carrier_http2, carrier_tunnel,
    carrier_login;

struct origin {
	LIST_ENTRY(origin) entry;
	struct host host;
	uint16_t port;
	int tls;
	int http;      /* the highest version to offer, or 0 */
	int forwarded; /* the parent proxy reads the requests */
	const struct credential *identity; /* good until it is retired */
	struct addresses addresses;	   /* that it may be reaching */

	struct wire *wire;
	struct dial *dial; /* until it is up */
	const struct carrier *carrier;
	void *state; /* the carrier's own */

	LIST_HEAD(, flow) flows;
	size_t nflows, uses;
	int retired; /* it takes no more flows */
	int spoiled; /* and is to be reset */
	int running;

	struct event *timer;
	uint64_t traffic, quiet_ms;
};

/* One that could carry f, now or once it is up, or NULL. */
struct origin *origin_find(const struct flow *f);
void origin_join(struct origin *o, struct flow *f);
/* Make one for f, to any of f->addresses.  This may free f. */
void origin_dial(struct flow *f);
void origin_leave(struct flow *f);
void origin_wake(struct origin *o);

/* Fail every flow on it. */
void origin_fail(struct origin *o, struct failure failure);
/* What a wire that has ended early means. */
struct failure origin_failure(const struct origin *o);
void origin_set_carrier(struct origin *o, const struct carrier *carrier);

/* For a new grant: reuse none of those that there are. */
void origins_retire(void);
/* Go on with what had to wait for the audit log. */
void origins_resume(void);

int origin_is_forwarded(const struct flow *f);
/* HOST:PORT as a URL has it; with port 0, the host alone. */
void origin_authority(
    char dst[HOST_SIZE + 8], const struct host *host, uint16_t port);

/* dial.c: each step is taken from the origin's own callback. */
void dial_start(struct origin *o, struct flow *first);
int dial_run(struct origin *o); /* returns 1 once it is up */
void dial_expire(struct origin *o);
void dial_free(struct origin *o);
void origin_run(void *origin);

#endif
