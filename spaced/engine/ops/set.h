#ifndef SET_H
#define SET_H

/* Changing and destroying a sandbox.  Each answers its request, in time. */

#include "sandbox/sandbox.h"

void set_request(struct request *request);
void destroy_request(struct request *request);

/* A copy of labels with the request's applied, or NULL with it answered. */
json_t *labels_apply(
    json_t *labels, struct request *request, int empty_removes);

/* Returns 1 with the request answered.  name may be NULL. */
int name_is_taken(
    struct request *request, const char *client, const char *name);

#endif
