#ifndef AWS_H
#define AWS_H

/* What a guest's request to AWS asks for, and what an error there gives away.
 */

#include "http/http.h"
#include "policy/egress.h"

#define AWS_NAME_SIZE 64
#define AWS_PAYLOAD   "x-amz-content-sha256"

struct aws_request {
	int is_signed; /* otherwise it is to be sent as it is */
	char region[AWS_NAME_SIZE], service[AWS_NAME_SIZE];
	const char *payload; /* the guest's AWS_PAYLOAD, or NULL */
};

/* Read its signature.  Returns why it cannot be signed again, or NULL. */
const char *aws_read(struct aws_request *r, const struct head *head);

/* Add the head's fields, and its target with a NUL, less any signature. */
void aws_strip(const struct head *head, struct buf *fields, struct buf *target);

/* aws_mint.c.  Whether the body may name the call, so must be judged too. */
int aws_names_call_in_body(
    const struct aws_request *r, const struct head *head);

/* Why the call may give the guest a secret, or NULL.  Lasts until the next. */
const char *aws_mints(const struct aws *aws, const struct aws_request *r,
    const struct head *head, const struct buf *body);

/* The object that a request has the server read, in place of a body. */
struct aws_source {
	char bucket[AWS_NAME_SIZE]; /* empty if it names none */
	char target[4096]; /* /KEY and any version, as in a GET of it */
};

/* aws_copy.c.  Returns why the source cannot be told, or NULL. */
const char *aws_read_source(struct aws_source *s, const struct head *head);

/* The end of host that is the name of one of S3's own endpoints, or NULL. */
const char *aws_s3_endpoint(const char *host);

/* aws_error.c.  Whether an error's text quotes what was signed. */
int aws_error_echoes(const void *text, size_t len, const char *signature);

/* Add an error that the request's client will show.  Returns its type. */
const char *aws_error(const struct aws_request *r, const struct head *head,
    const char *code, const char *message, struct buf *out);

#endif
