#ifndef ENGINE_SEAL_H
#define ENGINE_SEAL_H

/* Having keyd seal the header values in a request (narrowing.h). */

#include "ipc/msg.h"
#include "core/request.h"

/*
 * It is dispatched again, with an A_SEALED in place of its A_SECRETs, which
 * only the sandboxes of the client owner can use.
 */
void seal_request(struct request *request, const char *owner);

/* The handler of KEYD_SEALED. */
int seal_answered(void *arg, struct msg *msg);

#endif
