#ifndef DISPATCH_H
#define DISPATCH_H

/* Which code serves each kind of request. */

#include "sandbox/op.h"

struct route {
	uint32_t type;
	/* Either this serves it, or it is queued as that operation. */
	request_fn *serve;
	int names_sandbox; /* which must exist; an operation always does */
	enum op_kind kind;
	op_fn *start;
};

extern const struct route routes[];
extern const size_t nroutes;

void dispatch(struct request *request);

#endif
