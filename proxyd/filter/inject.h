#ifndef INJECT_H
#define INJECT_H

/* Putting a credential into the headers of a request that has been allowed. */

#include "base/buf.h"
#include "policy/egress.h"

/* One for each request: set the first three, and leave the rest zero. */
struct injection {
	const struct credential *credential;
	const char *secret;
	size_t secret_len;
	int sent; /* the credential's header has gone by */
	unsigned int swaps;
};

enum inject_action {
	INJECT_KEEP,
	INJECT_DROP,
	INJECT_REPLACE,	  /* its new value has been added to out */
	INJECT_SIGNED,	  /* refuse: the guest signed with the placeholder */
	INJECT_MISPLACED, /* refuse: it is in a header that is not for secrets
			   */
};

/* Call it for each of the guest's headers, but not for its trailers. */
enum inject_action inject_header(struct injection *injection, const char *name,
    size_t name_len, const char *value, size_t value_len, struct buf *out);

/*
 * After the last of them: the name of a header to add, its value having been
 * added to out, or NULL.  Alone, it makes a value for Proxy-Authorization.
 */
const char *inject_finish(struct injection *injection, struct buf *out);

#endif
