#ifndef CTL_ERROR_H
#define CTL_ERROR_H

/* The body of a CTL_ERROR.  In an event loop, peer_send_error() sends one. */

#include "ipc/msg.h"
#include "ipc/peer.h"
#include "proto/error.h"

/* Its sizes, for a row of a table of handlers. */
#define BODY_ERROR BODY_AFTER(struct error, PEER_TEXT_MAX)

/* Adds it to body, with the text cut to PEER_TEXT_MAX. */
void ctl_error_add(struct buf *body, enum error_code code, const char *text);

/* Returns 0 unless the message is a CTL_ERROR with a well-formed body. */
uint32_t ctl_error_code(const struct msg *msg);

/* The caller frees the text, which is empty if the body is too short. */
char *ctl_error_text(const struct msg *msg);

#endif
