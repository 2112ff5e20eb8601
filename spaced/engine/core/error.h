#ifndef ENGINE_ERROR_H
#define ENGINE_ERROR_H

/*
 * Errors as values; NULL is success.  An error is freed at the event loop's
 * next turn, so it can be returned and passed on without being copied or freed.
 */

#include "base/log.h"
#include "proto/error.h"

/* The callback of asynchronous work.  It runs later, and exactly once. */
typedef void done_fn(void *arg, const struct error *error);

const struct error *error_new(enum error_code code, const char *fmt, ...)
    PRINTF_LIKE(2, 3);

/*
 * Put context before an error, as "what: cause".  Work that has begun can no
 * longer be refused, so a code that means a refusal becomes that of a failure.
 */
const struct error *error_wrap(const struct error *cause, const char *fmt, ...)
    PRINTF_LIKE(2, 3);

/* Copy error to *first, unless that is already set.  The caller frees it. */
void error_keep(struct error **first, const struct error *error);

int error_is(const struct error *error, enum error_code code);

#endif
