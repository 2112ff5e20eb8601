/* The input is a body.  An answer that is given for a part holds for all. */

#include "../../proxyd/filter/git_fetch.h"
#include "egress_fuzz.h"

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	enum git_fetch part, whole;

	for (int is_gzip = 0; is_gzip < 2; is_gzip++) {
		part = git_fetch_read(data, len / 2, is_gzip, 0);
		whole = git_fetch_read(data, len, is_gzip, 1);
		REQUIRE(whole != GIT_FETCH_UNKNOWN);
		REQUIRE(part == whole ||
		    (part == GIT_FETCH_UNKNOWN && len / 2 < GIT_FETCH_LOOK));
	}
	return (0);
}
