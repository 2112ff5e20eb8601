#ifndef EGRESS_EVENT_H
#define EGRESS_EVENT_H

#include "base/buf.h"

/*
 * Append an EGRESS_EVENT's body (gateway.h) as the members of a JSON object,
 * from "verdict" on, with no braces and no comma at either end.  Returns -1,
 * and appends nothing, if the body is malformed.
 */
int egress_event_json(struct buf *out, const void *body, size_t len);

#endif
