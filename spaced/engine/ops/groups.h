#ifndef GROUPS_H
#define GROUPS_H

/* Security groups: who may have which, and what they come to. */

#include "core/request.h"

void groups_set(struct request *request);
void groups_policy(struct request *request);

/*
 * An array of those that the request names, or else of its client's defaults.
 * NULL if they are not to be had, with the request answered.
 */
json_t *groups_requested(struct request *request);

/* Add the placeholders of their credentials to env, unless own sets them. */
void groups_add_placeholders(
    struct buf *env, json_t *groups, const struct buf *own);

#endif
