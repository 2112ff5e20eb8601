#ifndef WEB_H
#define WEB_H

/* HTTP requests, through libcurl in the event loop. */

#include "base/buf.h"

/* Runs later, once.  With an error there is no status and no body. */
typedef void web_fn(
    void *arg, const char *error, long status, const struct buf *body);

/* Before the process is confined. */
void web_init(void);

/* body is JSON, and must last until fn runs. */
void web_post(
    const char *url, const char *body, long wait_ms, web_fn *fn, void *arg);

#endif
