/* The input is a guest's header value, and also its request's target. */

#include "../../proxyd/filter/filter.h"
#include "../../proxyd/filter/inject.h"
#include "../../proxyd/filter/logpath.h"
#include "egress_fuzz.h"

#define SECRET "open-sesame"

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	const struct egress *egress = egress_of(
	    "credentials: {a: {env: A},\n"
	    "  b: {env: A, header: Authorization, keep_guest: true}}");
	static struct scrub *scrub;
	const char *text = (const char *)data;
	char logged[LOGPATH_SIZE];
	struct injection in;
	struct buf out = { 0 };

	for (size_t i = 0; i < egress->ncredentials; i++) {
		in = (struct injection){ &egress->credentials[i], SECRET,
			strlen(SECRET) };
		REQUIRE((inject_header(&in, "Authorization", 13, text, len,
			     &out) == INJECT_REPLACE) == (out.len > 0));
		inject_finish(&in, &out);
		buf_free(&out);
	}
	coding_offer(text, len);
	coding_parse(CODING_IDENTITY, text, len);
	framing_of_type(text, len);

	if (scrub == NULL)
		scrub_add(scrub = scrub_new(), "k", SECRET, strlen(SECRET));
	logpath(logged, scrub, text, len);
	REQUIRE(strstr(logged, SECRET) == NULL &&
	    strpbrk(logged, "\"\\\n") == NULL);
	return (0);
}
