/* A request's header values pass through here to keyd, and go no further. */

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "ipc/peer.h"
#include "policy/narrowing.h"
#include "proto/gateway.h"
#include "core/node.h"
#include "core/seal.h"

/* keyd answers in order, so one stays here even if its sender goes. */
static struct requests waiting = TAILQ_HEAD_INITIALIZER(waiting);

static void
drop_values(struct request *r)
{
	struct buf rest = { 0 };

	ATTR_FOREACH(a, &r->args, 0)
		if (a.key != A_SECRET && a.key != A_SEALED)
			attr_add(&rest, a.key, a.value, a.len);
	buf_wipe(&r->body);
	r->body = rest;
	r->args = (struct attrs){ rest.data, rest.len };
}

static const struct error *
check(const struct request *r)
{
	size_t total = 0;

	ATTR_FOREACH(a, &r->args, A_SECRET)
		total += a.len - 1;
	if (attrs_count(&r->args, A_HEADER) != attrs_count(&r->args, A_SECRET))
		return (
		    error_new(ERROR_INVALID, "each header needs one value"));
	if (total > HEADER_VALUES_MAX)
		return (error_new(
		    ERROR_INVALID, "the headers' values are over 64K in all"));
	if (peer_queued(peers.keyd) > PEER_QUEUE_MAX / 4)
		return (error_new(ERROR_BUSY, "spaced is too busy; try again"));
	return (NULL);
}

void
seal_request(struct request *r, const char *owner)
{
	const struct error *error = check(r);
	struct buf list = { 0 };

	buf_reserve(&list, r->body.len + 2 * NAME_SIZE);
	attr_add_string(&list, A_CLIENT, owner);
	ATTR_FOREACH(a, &r->args, 0)
		if (a.key == A_HEADER || a.key == A_SECRET)
			attr_add(&list, a.key, a.value, a.len);
	drop_values(r);
	if (error != NULL)
		request_fail(r, error);
	else {
		peer_send(peers.keyd, KEYD_SEAL, 0, -1, list.data, list.len);
		TAILQ_INSERT_TAIL(&waiting, r, entry);
	}
	buf_wipe(&list);
}

int
seal_answered(void *arg UNUSED, struct msg *msg)
{
	struct request *r = TAILQ_FIRST(&waiting);
	char *text;

	if (r == NULL)
		return (-1);
	TAILQ_REMOVE(&waiting, r, entry);
	if (msg->len == 0) {
		request_failf(r, ERROR_FAILED,
		    "there is no key to seal headers with; see spaced's log");
		return (0);
	}
	text = xasprintf("%.*s", (int)msg->len, (const char *)msg->data);
	attr_add_string(&r->body, A_SEALED, text);
	r->args = (struct attrs){ r->body.data, r->body.len };
	free(text);
	request_retry(r);
	return (0);
}
