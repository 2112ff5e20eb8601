#ifndef GUEST_H
#define GUEST_H

/*
 * A TCP connection from the guest.  It goes through phases, each with a
 * function that runs whenever its wire does.
 */

#include "proto/gateway.h"
#include "hello.h"
#include "stream.h"

struct guest {
	struct wire *wire;
	struct link_place place;
	struct hello hello;
	int postgres;

	/* A tunnel, or the exchange of HTTP/1 that is under way. */
	struct stream stream;
	size_t held; /* of its data, put in the wire and not yet credited */
	int sent_end, got_end;
	struct stream leaf_stream;

	void (*run)(struct guest *);
	void *state;
	void (*free_state)(void *);
	struct event *timer;
	void (*expire)(struct guest *);
};

void guest_listen(int sock);

/* Leave the present phase, with its state and its time limit, for another. */
void guest_enter(struct guest *g, void (*run)(struct guest *), void *state,
    void (*free_state)(void *));
void guest_timeout(struct guest *g, int64_t ms, void (*expire)(struct guest *));
/* Say whether it is between requests, which it may not be for long. */
void guest_idle(struct guest *g, int idle);

/* While it waits on uplink: give credit, and notice if the guest has gone. */
void guest_tend(struct guest *g);

/* Each ends its stream and its phase.  The last frees it at once. */
void guest_finish(struct guest *g); /* send what is queued, then a FIN */
void guest_break(struct guest *g);  /* send what is queued, then a reset */
void guest_abort(struct guest *g);

/* The phases, in the order that they can come. */
void greet_start(struct guest *g);
void serve1_start(struct guest *g);
void serve2_start(struct guest *g);
void tunnel_start(struct guest *g); /* with g->stream open */

/* For a stream that may turn out to be a tunnel. */
void tunnel_data(void *guest, const void *data, size_t len);
void tunnel_end(void *guest, const struct fields *trailers);
void tunnel_cut(void *guest, int deliver);

#endif
