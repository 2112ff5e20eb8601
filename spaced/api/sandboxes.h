#ifndef SANDBOXES_H
#define SANDBOXES_H

/* Sandboxes, as the engine shows them and as E2B does. */

#include "engine.h"

#define DEFAULT_TIMEOUT 300 /* seconds */

/* Of E2B's agent: the SDKs choose by it what they may ask. */
#define ENVD_VERSION "0.6.4"

/* Whether the config grants the exchange's client that template. */
int sandbox_template_is_granted(const struct exchange *x, const char *template);

/* Whether it has failed, and has no disk to boot from. */
int sandbox_is_lost(const json_t *sandbox);
int sandbox_is_paused(const json_t *sandbox);

/* Whether being used resumes it, and doing so. */
int sandbox_wakes(const json_t *sandbox);
void sandbox_wake(struct exchange *x, answer_fn *fn);

/* All that E2B says of one anywhere, with the tokens to reach it. */
json_t *sandbox_json(const struct exchange *x, json_t *sandbox);

/* Add the TTL that the request's timeout stands for. */
void sandbox_add_ttl(
    const struct exchange *x, struct buf *args, uint64_t otherwise);

/* Answer 200 with the sandbox, or 204 with nothing. */
answer_fn sandbox_reply, sandbox_reply_nothing;

#endif
