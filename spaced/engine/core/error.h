#ifndef ENGINE_ERROR_H
#define ENGINE_ERROR_H

/*
 * Errors as values; NULL is success.  One lasts until the event loop's next
 * turn, so it can be returned and passed on without being copied or freed.
 */

#include "base/log.h"
#include "proto/error.h"

/* How work that takes time reports its end: later, and once. */
typedef void done_fn(void *arg, const struct error *error);

const struct error *error_new(enum error_code code, const char *fmt, ...)
    PRINTF_LIKE(2, 3);

/*
 * Say what cause has made fail, as "what: cause".  Work that has begun can no
 * longer be refused, so a code that means a refusal changes.
 */
const struct error *error_wrap(const struct error *cause, const char *fmt, ...)
    PRINTF_LIKE(2, 3);

/* Copy error to *first, for free(), unless that holds an earlier one. */
void error_keep(struct error **first, const struct error *error);

int error_is(const struct error *error, enum error_code code);

#endif
