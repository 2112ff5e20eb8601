/* Any config that is accepted gives a policy that can be asked. */

#include "egress_fuzz.h"

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	char error[CONFIG_ERROR_SIZE];
	struct config *config = config_parse("f", data, len, error);
	struct host host = { "a.example.org" };
	struct policy_request request = { &host, 443, 1, "GET", 3, "/a%2f", 5 };
	struct policy *policy;
	struct address address = { 0 };
	struct verdict verdict;

	for (size_t i = 0; config != NULL && i < config->egress->ngroups; i++) {
		policy = policy_new(
		    config->egress, &config->egress->groups[i].name, 1);
		if (policy_request(policy, &request, &verdict))
			REQUIRE(policy_dns(policy, &host, &address, &verdict));
		policy_accept(
		    policy, &address, 443, &(struct host){ 0 }, &verdict);
		policy_free(policy);
	}
	config_free(config);
	return (0);
}
