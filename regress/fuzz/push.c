/*
 * The input is a byte of settings and a push's body.  However that is cut into
 * pieces, the same refs are found, and none could lead out of a pattern.
 */

#include <sys/param.h>

#include "base/util.h"
#include "policy/policy_push.h"
#include "../../proxyd/filter/push.h"
#include "egress_fuzz.h"

static const char *
reason(const char *ref UNUSED, void *arg UNUSED)
{
	return ("no");
}

/* The same bytes as a request's path. */
static void
try_as_path(const uint8_t *data, size_t len)
{
	const struct egress *egress = egress_of(
	    "groups: {g: [{host: a.b, paths: '/r.git/*', push: []}]}");
	struct policy *policy = policy_new(egress, (char *[]){ "g" }, 1);
	char *target = xasprintf("/%.*s", (int)MIN(len, 200), data);
	struct push_limits limits;
	struct host host;

	host_parse(&host, "a.b", 3);
	policy_push_limits(policy, &host, 443, target, &limits);
	REQUIRE(limits.nrules == 1 || strncmp(target, "/r.git/", 7) != 0);
	free(limits.rules);
	free(target);
	policy_free(policy);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	struct push *whole, *pieces;
	struct buf report = { 0 };
	enum push_status status;
	const char *ref = NULL;
	size_t step;

	if (len < 2)
		return (0);
	whole = push_new(data[0] & 1);
	pieces = push_new(data[0] & 1);
	step = 1 + data[0] / 2;
	status = push_read(whole, data + 1, len - 1, 1);
	for (size_t at = 1; at < len; at += step)
		push_read(pieces, data + at, MIN(step, len - at), 0);
	REQUIRE(status != PUSH_PARTIAL);
	REQUIRE(push_read(pieces, NULL, 0, 1) == status);
	if (status == PUSH_WHOLE) {
		REQUIRE(whole->refs.len == pieces->refs.len &&
		    whole->options.len == pieces->options.len);
		while ((ref = push_next_ref(whole, ref)) != NULL)
			REQUIRE(strncmp(ref, "refs/", 5) == 0 &&
			    strstr(ref, "..") == NULL &&
			    strpbrk(ref, " \n") == NULL);
		push_report(whole, reason, NULL, &report);
	}
	buf_free(&report);
	push_free(whole);
	push_free(pieces);
	try_as_path(data + 1, len - 1);
	return (0);
}
