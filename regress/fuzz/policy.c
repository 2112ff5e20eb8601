/* The input is an authority, a newline and a request's target. */

#include "policy/policy_path.h"
#include "egress_fuzz.h"

static const char text[] =
    "credentials: {k: {env: K, header: X}}\n"
    "groups:\n"
    "  g:\n"
    "    - {host: '*.a.b', paths: [/r/*, '/*%2f*.x'], credential: k}\n"
    "    - {host: '*', paths: /r/k*, action: deny}\n"
    "    - {networks: ['::/0', 10.0.0.0/8], ports: 1-999}\n";

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	static struct policy *policy;
	static char path[PATH_LEN_MAX];
	const uint8_t *newline = memchr(data, '\n', len);
	struct host host, again;
	struct policy_request r = { &host, 443, 1, "GET", 3 };
	struct verdict verdict;

	if (policy == NULL)
		policy = policy_new(egress_of(text), (char *[]){ "g" }, 1);
	if (newline == NULL ||
	    host_parse_authority(&host, &r.port, data, newline - data) == -1)
		return (0);
	REQUIRE(host_parse(&again, host.name, strlen(host.name)) == 0 &&
	    strcmp(again.name, host.name) == 0);

	/* No rule for a name has networks, so none may lead to these. */
	verdict = (struct verdict){ .allow = 1 };
	if (host.is_address && address_is_special(&host.address))
		REQUIRE(!policy_address(
		    policy, &host.address, r.port, NULL, &verdict));
	r.target = (const char *)newline + 1;
	r.target_len = data + len - newline - 1;
	REQUIRE(!query_overrides_method(r.target, r.target_len) ||
	    memchr(r.target, '?', r.target_len) != NULL);
	REQUIRE(path_may_end_early(r.target, r.target_len) ||
	    memchr(r.target, '?', r.target_len) == NULL);
	if (!policy_request(policy, &r, &verdict) || host.is_address)
		return (0);
	if ((newline = memchr(r.target, '?', r.target_len)) != NULL)
		r.target_len = (const char *)newline - r.target;

	/* No reading that was thought idle reaches the denied path. */
	for (unsigned int steps = 0; steps < 2 * PATH_DOTS; steps++)
		REQUIRE(path_read(path, r.target, r.target_len, steps) < 4 ||
		    memcmp(path, "/r/k", 4) != 0);
	return (0);
}
