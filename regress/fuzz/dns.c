/* DNS queries: a reply repeats the question, and is never itself answered. */

#include <stdlib.h>
#include <string.h>

#include "../../proxyd/edge/dnsmsg.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	unsigned char reply[DNS_REPLY_MAX];
	struct in_addr addr = { 1 };
	struct dns_query query;
	size_t reply_len;
	int code;

	if ((code = dns_parse(&query, data, len)) == -1)
		return (0);
	reply_len = dns_reply(reply, &query, code, code == 0 ? &addr : NULL);
	if (memcmp(reply, data, 2) != 0 ||
	    memcmp(reply + 12, data + 12, query.question_len) != 0 ||
	    strlen(query.name) > 253 ||
	    dns_parse(&query, reply, reply_len) != -1)
		abort();
	return (0);
}
