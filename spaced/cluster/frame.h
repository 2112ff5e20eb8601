#ifndef FRAME_H
#define FRAME_H

/*
 * The protocol between nodes: messages of msg.h, under TLS.
 *
 * A link leads from the node that dialled to the other node's engine.  It
 * carries many clients' connections, as control's channel does (control.h),
 * with CLUSTER_OPENED in place of CONTROL_OPENED.
 *
 * A descriptor cannot cross the network, so a CTL_STREAM has a ticket as its
 * INDEX.  The dialling node opens another connection and shows the ticket in
 * its HELLO.  From there on that connection is the stream.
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
 * Points msg at the first message in bytes.  Returns its whole size, 0 if more
 * must come first, or -1 if it is malformed or its body is over max.
 */
ssize_t frame_peek(const struct buf *bytes, size_t max, struct msg *msg);

/*
 * Returns NULL if a node may send this request to another's engine.  Otherwise
 * it returns why not, and sets *code.
 */
const char *frame_check_request(const struct msg *msg, enum error_code *code);

/* Whether another node's answer is well-formed, and so safe for the engine. */
int frame_is_answer(const struct msg *msg);

#endif
