#ifndef GRANTS_H
#define GRANTS_H

/* Which of the groups that a sandbox was given the config lets it have. */

#include "sandbox/sandbox.h"

/* The value for sandbox->given, for an array of groups. */
json_t *grants_give(const char *client, json_t *groups, int by_root);

/* Whether the config has that client (or it is root), and grants that group. */
int grants_have_client(const char *client);
int grants_include(const char *client, const char *group);

/*
 * Work out sandbox->groups afresh.  A change is recorded, audited and sent to
 * the gateway.
 */
void grants_review(struct sandbox *sandbox);
void grants_review_all(void);

/*
 * Send a sandbox's groups to its gateways; it has two during a rollback.  fn,
 * if any, runs as each has them in force.  Returns how many there are.
 */
size_t grants_send(struct sandbox *sandbox, reply_fn *fn, void *arg);

/* What is withheld from the sandbox, why, and the remedy; or null. */
json_t *grants_explain(const struct sandbox *sandbox);

#endif
