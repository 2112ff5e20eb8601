#ifndef LIFECYCLE_H
#define LIFECYCLE_H

/* Changing and destroying a sandbox.  Each answers its request, in time. */

#include "sandbox.h"

void lifecycle_set(struct request *request);
void lifecycle_destroy(struct request *request);

/* A copy of labels with the request's applied, or NULL with it answered. */
json_t *lifecycle_relabel(
    json_t *labels, struct request *request, int empty_removes);

/* Returns 1 with the request answered.  name may be NULL. */
int lifecycle_name_is_taken(
    struct request *request, const char *client, const char *name);

#endif
