#ifndef LOGPATH_H
#define LOGPATH_H

#include "scrub.h"

#define LOGPATH_SIZE 512

/*
 * What the audit log may say of a request's path and query: no query values, no
 * secrets, nothing that looks like a token.  It is cut to fit, and is printable
 * ASCII with no '"' or '\\', so JSON takes it as it is.  Returns its length.
 */
size_t logpath(char dst[LOGPATH_SIZE], const struct scrub *scrub,
    const char *target, size_t len);

#endif
