/*
 * A git fetch is the one POST that counts as a read.  Many servers take any
 * path, so its type and the start of its body, which the guest chose, must be
 * git's too.
 */

#include <strings.h>

#include "grant.h"
#include "inspect.h"

#define REQUEST_TYPE "application/x-git-upload-pack-request"

static enum git_fetch
recognise(const struct flow *f)
{
	const struct head *head = &f->request.head;
	int types = 0, is_gzip = inspect_coding(head);

	FIELDS_FOREACH(field, &head->fields)
		if (field.kind == FIELD_CONTENT_TYPE &&
		    (types++ > 0 || strcasecmp(field.value, REQUEST_TYPE) != 0))
			return (GIT_FETCH_NO);
	if (types == 0 || is_gzip == -1)
		return (GIT_FETCH_NO);
	return (
	    git_fetch_read(f->body.data, f->body.len, is_gzip, f->body_ended));
}

enum inspection
fetches_inspect(struct flow *f)
{
	if (!f->verdict.is_fetch)
		return (INSPECT_PASS);
	if (f->fetch == GIT_FETCH_UNKNOWN &&
	    (f->fetch = recognise(f)) == GIT_FETCH_UNKNOWN)
		return (INSPECT_WAIT);
	if (f->fetch == GIT_FETCH_YES ||
	    policy_write(grant->policy, &f->verdict))
		return (INSPECT_PASS);
	flow_deny(f, 403, "http_request_denied");
	return (INSPECT_REFUSED);
}

/* One that was sent unread, under another grant, can no longer be told. */
int
fetches_is_pretence(const struct flow *f)
{
	return (f->verdict.is_fetch &&
	    (f->started ? f->fetch != GIT_FETCH_YES :
			  f->fetch == GIT_FETCH_NO));
}
