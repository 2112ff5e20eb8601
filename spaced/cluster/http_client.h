#ifndef HTTP_CLIENT_H
#define HTTP_CLIENT_H

/* HTTP requests, through libcurl in the event loop. */

#include "base/buf.h"

/*
 * The callback runs once, from the event loop.  With an error there is no
 * status and no body.
 */
typedef void http_client_fn(
    void *arg, const char *error, long status, const struct buf *body);

/* Call this before the process is confined. */
void http_client_init(void);

/* body is JSON, and must last until fn runs. */
void http_client_post(const char *url, const char *body, long wait_ms,
    http_client_fn *fn, void *arg);

#endif
