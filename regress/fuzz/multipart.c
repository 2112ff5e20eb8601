/* Uploads of many parts: they read the same however the bytes arrive. */

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "../../spaced/api/bridge/multipart.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

/* Returns the last state, or -1, having added the names and contents to out. */
static int
parse(const uint8_t *data, size_t len, size_t step, struct buf *out)
{
	struct multipart m = { "b" };
	enum multipart_state before;
	struct buf in = { 0 };
	ssize_t used = 0;

	for (size_t at = 0; at < len && used != -1; at += step) {
		buf_add(&in, data + at, len - at < step ? len - at : step);
		while (
		    before = m.state, (used = multipart_parse(&m, &in)) > 0) {
			if (m.state == MULTIPART_DATA && before == m.state)
				buf_add(out, in.data, used);
			else if (m.state == MULTIPART_DATA)
				buf_add(
				    out, m.filename, strlen(m.filename) + 1);
			buf_drop(&in, used);
		}
	}
	buf_free(&in);
	return (used == -1 ? -1 : (int)m.state);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	struct buf whole = { 0 }, pieces = { 0 };

	if (parse(data, len, len, &whole) != parse(data, len, 3, &pieces) ||
	    whole.len != pieces.len ||
	    (whole.len > 0 && memcmp(whole.data, pieces.data, whole.len) != 0))
		abort();
	buf_free(&whole);
	buf_free(&pieces);
	return (0);
}
