#ifndef MEMBER_H
#define MEMBER_H

/* This node as one of a cluster: its lease, its load, and its channel. */

#include "sandbox/sandbox.h"

/* Runs later, once.  answer is lent, and is there with an error too. */
typedef void member_fn(void *arg, json_t *answer, const struct error *error);

void member_use_cluster(int channel);

/* Once the sandboxes are loaded.  Without a cluster, call nothing else. */
void member_start(void);

/* Cut its egress, or give that back, as sandbox_is_fenced() says. */
void member_review(struct sandbox *sandbox);

/* Uses up message.  fn is optional. */
void member_ask(uint32_t type, json_t *message, member_fn *fn, void *arg);

/* It lasts across restarts.  fn runs once etcd has it. */
const struct error *member_set_draining(int draining, member_fn *fn, void *arg);

/* Why it cannot take more sandboxes, or NULL. */
const struct error *member_lacks_room(uint64_t count, uint64_t memory_each);

#endif
