#ifndef STREAM_H
#define STREAM_H

/* edge's end of the streams to uplink. */

#include "ipc/wire.h"
#include "../link.h"

/* Any may free the stream.  Those that its kind cannot get may be NULL. */
struct stream_ops {
	/* The stream has closed, unless the verdict makes it a tunnel. */
	void (*answer)(void *arg, const struct link_answer *answer,
	    const void *extra, size_t len);
	void (*response)(void *arg, const struct head *head);
	void (*data)(void *arg, const void *data, size_t len);
	void (*end)(void *arg, const struct fields *trailers);
	/* The stream has closed.  With deliver, what came before counts. */
	void (*cut)(void *arg, int deliver);
};

/* All zeros is closed. */
struct stream {
	struct link_stream link; /* first */
	const struct stream_ops *ops;
	void *arg;
	struct wire *wire; /* kicked at each message, unless it is NULL */
	uint32_t error;	   /* the server's HTTP/2 code for a cut, or 0 */
};

void stream_init(int sock);

/* Returns -1 if there are too many.  link_close() ends it once it is done. */
int stream_open(struct stream *s, const struct stream_ops *ops, void *arg,
    struct wire *wire);
/* End it before its time, unless it has ended. */
void stream_cancel(struct stream *s);

/* The question of a stream just opened: a prefix, then a name. */
void stream_ask(struct stream *s, uint32_t type, const void *prefix,
    size_t prefix_len, const char *name, size_t name_len);

/* Have uplink log what edge or the kernel refused without asking it. */
void stream_report(
    const struct link_place *place, int protocol, const char *why);
/* And have it count these, which get no line. */
void stream_tally(uint32_t count);

#endif
