#ifndef STATE_H
#define STATE_H

#include "config/config.h"

/* A killed daemon's children, and their listeners, outlive it by a moment. */
#define LISTEN_TRIES 30
#define LISTEN_PAUSE 100000 /* microseconds */

/* What the parent holds open for as long as it runs. */
struct state {
	int dir;
	int pins;
	int listener;
	uid_t uid_base;
};

/* Take the state folder, a block of uids and the socket.  Failure is fatal. */
void state_open(struct state *state, const struct config *config);

/* Make the folders above path. */
int state_make_parents(const char *path);

#endif
