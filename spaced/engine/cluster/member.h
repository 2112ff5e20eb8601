#ifndef MEMBER_H
#define MEMBER_H

/* This node's lease and load, and its channel to the cluster process. */

#include "sandbox/sandbox.h"

/* Runs later, once.  It must not free answer, which may come with an error. */
typedef void member_fn(void *arg, json_t *answer, const struct error *error);

void member_use_cluster(int channel);

/* Call this once the sandboxes are loaded.  It does nothing with no cluster. */
void member_start(void);

/* Cut or restore a sandbox's egress, as sandbox_is_fenced() says. */
void member_review(struct sandbox *sandbox);

/* Send a message to the cluster process, and free it.  fn may be NULL. */
void member_ask(uint32_t type, json_t *message, member_fn *fn, void *arg);

/* Draining lasts across restarts.  fn runs once etcd has the change. */
const struct error *member_set_draining(int draining, member_fn *fn, void *arg);

/* Fail unless this node can take count more sandboxes. */
const struct error *member_lacks_room(uint64_t count, uint64_t memory_each);

#endif
