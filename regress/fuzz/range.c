/*
 * The input is three lines: a guest's Range, and a server's Content-Range and
 * Content-Type.  What is passed on must be as long as its head says.
 */

#include <string.h>

#include "../../proxyd/filter/range.h"
#include "egress_fuzz.h"

#define BODY_MAX 4096

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	static const struct margin margins[] = { { 0, 0 }, { 9, 9 },
		{ RANGE_FAR, 9 } };
	char *text = strndup((const char *)data, len), *rest = text;
	const char *asked = strsep(&rest, "\n"), *sent = strsep(&rest, "\n");
	struct margin margin = margins[len % 3];
	struct range *r = range_new(asked);
	char wider[RANGE_TEXT_SIZE];
	struct buf out = { 0 };
	struct range_head head;
	size_t n = 0;

	range_counts_items(asked);
	if (r != NULL)
		range_widen(r, margin, wider);
	if (r != NULL && sent != NULL &&
	    range_fit(r, margin, sent, -1, rest, &head) == RANGE_TRIMMED) {
		while (n < BODY_MAX && range_trim(r, data, 1, 0, &out) == 0)
			n++;
		REQUIRE(n == BODY_MAX || (int64_t)out.len == head.length);
	}
	buf_free(&out);
	range_free(r);
	free(text);
	return (0);
}
