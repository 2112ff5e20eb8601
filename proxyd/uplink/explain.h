#ifndef EXPLAIN_H
#define EXPLAIN_H

/* Telling the guest, and through the engine its user, why it was denied. */

#include "flow.h"
#include "record.h"

#define ANSWERS_ITSELF "the gateway answers it itself"

/* Note a denial, whose record is complete.  verdict may be NULL. */
void explain_denial(const struct record *r, const struct verdict *verdict);

/* The text of a 403 for a denied request.  It lasts until the next call. */
const char *explain_request(const struct flow *f);

/* Whether this is GATEWAY_WHY, or its address and port. */
int explain_is_name(const struct host *host, struct address *address);
int explain_is_place(const struct address *dialled, uint16_t port);

/* If the request is for GATEWAY_WHY, answer it, free it and return 1. */
int explain_serve(struct flow *f);

#endif
