#ifndef MEMBER_H
#define MEMBER_H

/* This node as one of a cluster: its lease, its load, and its channel. */

#include "sandbox/sandbox.h"

/* Runs later, once.  answer is lent, and is there with an error too. */
typedef void member_fn(void *arg, json_t *answer, const char *error);

void member_use_cluster(int channel);

/* Without a cluster, only this and the next three may be called. */
int member_is_active(void);

/* Once the sandboxes are loaded. */
void member_start(void);

/* Why no sandbox can be made or moved just now, or NULL. */
const char *member_trouble(void);

/* Whether it must have no egress, since it may be running elsewhere. */
int member_fences(const struct sandbox *sandbox);

/* Bring its gateway into line with that. */
void member_review(struct sandbox *sandbox);

struct peer *member_peer(void);

/* Uses up message.  fn is optional. */
void member_ask(uint32_t type, json_t *message, member_fn *fn, void *arg);

/* It lasts across restarts.  fn runs once etcd has it. */
const char *member_set_draining(int draining, member_fn *fn, void *arg);
int member_is_draining(void);

/* Why it cannot take more sandboxes, or NULL; as quota.h's. */
const char *member_lacks_room(uint64_t count, uint64_t memory_each);

#endif
