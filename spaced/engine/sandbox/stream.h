#ifndef STREAM_H
#define STREAM_H

/* Connections to the agent that are handed to clients. */

#include "sandbox/sandbox.h"

/* fn, if not NULL, gets the open stream's token, or 0; perhaps at once. */
typedef void stream_fn(void *arg, uint64_t token);
void stream_open(struct request *request, stream_fn *fn, void *arg);

/* The client has closed a stream.  A command's timeout still runs. */
void stream_release(struct conn *conn, uint64_t token);
void stream_release_all(struct conn *conn);

/* After a reload: end the streams of those who have lost their access. */
void stream_review(struct sandbox *sandbox);

/* Whether a client holds any of the sandbox's streams, or is about to. */
int stream_is_in_use(const struct sandbox *sandbox);
int stream_is_held_by(const struct sandbox *sandbox, const struct conn *conn);

/* Send one client a warning, which ends none of its streams. */
void stream_warn_conn(const struct conn *conn, const char *text);

/* Tell the streams' clients of something that may make their commands fail. */
void stream_warn_all(struct sandbox *sandbox, const char *why);

/* The sandbox's cell is going: tell the clients why. */
void stream_end_all(struct sandbox *sandbox, const char *reason);

/* Have spacectl's commands there print this, unless they have just had one. */
void stream_warn_commands(struct sandbox *sandbox, const char *text);

/*
 * The steps that inspectors' streams share.  The first returns whether it has
 * refused the request.  The second answers it with the socket that was dialled,
 * and returns -1 if no client has that.
 */
int stream_refuses_more(struct request *request);
int stream_hand_over(struct request *request, struct cell *cell, uint64_t token,
    struct reply *reply);
void stream_tell_end(const struct conn *conn, uint64_t token, const char *text,
    uint64_t timeout);

#endif
