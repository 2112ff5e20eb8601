/*
 * The input is a byte for the status, and a token endpoint's reply.  A token is
 * fit for a header, and an error has none of the server's words.
 */

#include "http/http.h"
#include "../../proxyd/token/answer.h"
#include "egress_fuzz.h"

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	struct buf body = { 0 };
	struct answer a;

	if (len == 0)
		return (0);
	buf_add(&body, data + 1, len - 1);
	answer_read(&a, 200 + 2 * data[0], &body, 1800000000);
	REQUIRE((a.outcome == TOKEN_WRITTEN) == (a.token.len > 0));
	REQUIRE(http_is_value((const char *)a.token.data, a.token.len));
	REQUIRE(strstr(a.why, "open-sesame") == NULL);
	buf_free(&a.token);
	buf_free(&body);
	return (0);
}
