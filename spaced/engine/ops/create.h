#ifndef CREATE_H
#define CREATE_H

/* The requests that make sandboxes. */

#include "sandbox/op.h"

void create_request(struct request *request);
void branch_start(struct op *op);

/* Try again the creates that wait for a template. */
void create_retry(void);

/* For spread.c: go on with a create, whose snapshot is here. */
void create_from(struct request *request, struct snapshot *snapshot);

#endif
