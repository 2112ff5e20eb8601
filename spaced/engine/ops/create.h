#ifndef CREATE_H
#define CREATE_H

/* The requests that make sandboxes.  Each is answered, in time. */

#include "sandbox/sandbox.h"

void create_sandbox(struct request *request);
void create_from(struct request *request, struct snapshot *snapshot);
void create_branches(struct request *request);

/* Try again the creates that wait for a template. */
void create_retry(void);

#endif
