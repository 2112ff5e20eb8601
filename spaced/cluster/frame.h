#ifndef FRAME_H
#define FRAME_H

/*
 * What nodes say to each other, under TLS, in the format of msg.h.  A link
 * leads from the node that dialled to the engine of the other.  It carries what
 * control would, with CLUSTER_OPENED.  A CTL_STREAM has a ticket as its INDEX,
 * in place of a descriptor.  A HELLO with that begins a connection that is the
 * stream itself from there on.
 */

#include "ipc/msg.h"
#include "proto/error.h"

#define LINK_VERSION 2

enum link_msg {
	LINK_HELLO = 3200, /* {VERSION, NAME: the cluster's, NODE, INDEX?} */
	LINK_WELCOME,
	LINK_REFUSED, /* text */
};

void frame_add(
    struct buf *out, uint32_t type, uint32_t id, const void *data, size_t len);

/*
 * The first message in bytes, which it points into.  Returns its whole size, 0
 * if more must come first, or -1 if it is malformed or its body is over max.
 */
ssize_t frame_peek(const struct buf *bytes, size_t max, struct msg *msg);

/* NULL if a node may send this to another's engine; or else why not. */
const char *frame_check_request(const struct msg *msg, enum error_code *code);

/* Whether another node's answer is well-formed, and so safe for the engine. */
int frame_is_answer(const struct msg *msg);

#endif
