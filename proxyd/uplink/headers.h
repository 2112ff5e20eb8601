#ifndef HEADERS_H
#define HEADERS_H

/* The headers that the sandbox's client wants on its requests to some hosts. */

#include "ipc/attr.h"
#include "flow.h"

/* From each new grant.  values is empty if keyd could not unseal them. */
void headers_load(const struct attrs *narrowing, const struct attrs *values);

/* Whether it should have some, and their values are not to be had. */
int headers_are_lost(const struct flow *f);

/* Whether the guest's field of this name is to give way to one. */
int headers_replace(const struct flow *f, const char *name);

/* Add them to f->fields, last, but for the names that a credential has set. */
void headers_add(struct flow *f);

/* What to search its reply with.  That lasts as long as the flow. */
const struct scrub *headers_scrub(const struct flow *f);

#endif
