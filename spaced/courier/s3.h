#ifndef S3_H
#define S3_H

/* Requests to the store.  These block. */

#include <stdint.h>

#include "base/buf.h"
#include "listing.h"

enum s3_verb { S3_GET, S3_PUT, S3_DELETE, S3_LIST };

struct s3_call {
	enum s3_verb verb;
	char name[128];	   /* beneath the store's URL; for LIST, a prefix */
	const char *after; /* LIST: only what sorts after this name */
	const char *token; /* LIST: or go on where that page ended */
	size_t max;	   /* GET: a longer answer is an error... */
	int partial;	   /* ...or is not asked for */
	int tolerant;	   /* GET: go on if it is broken */
	struct buf body;   /* what is PUT, or else the answer */

	int absent;   /* the store has said that it has no such object */
	int broken;   /* or cannot deliver it, as trouble() has said */
	int64_t date; /* its clock, in seconds since 1970; or -1 */
};

/* For number i of a batch.  A first returns 1 for a call, or 0 for none. */
typedef int s3_step_fn(void *arg, size_t i, struct s3_call *call);

struct s3_config {
	const char *url, *region;
	const void *roots;
	size_t roots_len;
	int is_virtual;		 /* the bucket is in the URL's host */
	void (*renew_key)(void); /* may call s3_use_key() in mid-batch */
};

void s3_init(const struct s3_config *config);

/* session_token may be NULL. */
void s3_use_key(const char *id_and_secret, const char *session_token);

/* What the keys in a listing have before our names. */
const char *s3_prefix(void);

/*
 * Make n calls, several at once.  first fills each in, and then, which is
 * optional, sees their answers in order.  The first failure ends them all.
 */
int s3_batch(size_t n, s3_step_fn *first, s3_step_fn *then, void *arg);

#endif
