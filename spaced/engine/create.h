#ifndef CREATE_H
#define CREATE_H

/* The requests that make sandboxes.  Each is answered, in time. */

#include "request.h"

void create_sandbox(struct request *request);
void create_branches(struct request *request);

/* Try again the creates that wait for a template. */
void create_retry(void);

#endif
