#ifndef PARENT_TOKEN_H
#define PARENT_TOKEN_H

/* Getting a descriptor from which keyd can read a credential's new token. */

#include "policy/egress.h"

struct token_run;

struct token_result {
	int fd;		/* the callee's, or -1 */
	int64_t life;	/* in milliseconds */
	int is_outage;	/* the server may answer later */
	int is_refusal; /* it has answered no */
	const char *error;
};

typedef void token_fn(void *arg, const struct token_result *result);

/* fn is called once, and later.  egress must last until then. */
struct token_run *token_run(const struct egress *egress,
    const struct credential *c, token_fn *fn, void *arg);

/* Give up on one whose fn has not been called.  Accepts NULL. */
void token_cancel(struct token_run *run);

#endif
