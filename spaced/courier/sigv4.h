#ifndef SIGV4_H
#define SIGV4_H

#include <curl/curl.h>

#include "base/buf.h"

void sigv4_use_region(const char *name);

/* The key is ID:SECRET.  The token may be NULL. */
void sigv4_use_key(const char *key, const char *session_token);

/* Host, and the headers that sign a request. */
struct curl_slist *sigv4_headers(
    const char *method, const char *url, const struct buf *body);

#endif
