#ifndef HTTP_SIGV4_H
#define HTTP_SIGV4_H

/* AWS Signature Version 4, for the couriers and the gateway. */

#include <time.h>

#include "http/http.h"

#define SIGV4_ALGORITHM "AWS4-HMAC-SHA256"
#define SIGV4_HEX_SIZE	65 /* a hash or a signature, and its NUL */

struct sigv4_key {
	const char *id, *secret;
	const char *token; /* of a session, or NULL */
};

struct sigv4_request {
	const char *method, *authority, *target; /* as they are sent */
	const char *region, *service;
	const char *payload; /* the body's hash, or a word in its place */
	time_t time;
};

void sigv4_hash(char hex[SIGV4_HEX_SIZE], const void *data, size_t len);

/* Whether the service is S3 or one of its kin, which sign a path as sent. */
int sigv4_is_s3(const char *service);

/*
 * Add X-Amz-Date, any token, and Authorization to the request's fields, which
 * must have none of them.  Host, Content-Type, Content-MD5 and every X-Amz-
 * field are signed.
 */
void sigv4_sign(const struct sigv4_key *key,
    const struct sigv4_request *request, struct buf *fields,
    char signature[SIGV4_HEX_SIZE]);

#endif
