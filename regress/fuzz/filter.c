/*
 * The input is a coding and framing, the size of a piece, and a reply.  How a
 * reply is cut must not change what comes out, once that is decoded.
 */

#include <sys/param.h>

#include "../../proxyd/filter/decoder.h"
#include "egress_fuzz.h"

#define SECRET	"s3c/r%t\\"
#define OUT_MAX (1 << 20)
#define BROTLI	0x20 /* in the first byte */
#define HOLD	0x40

static const char text[] =
    "groups: {g: {host: a.b, redact: {json_fields: [k],\n"
    "    patterns: ['\\b\\d{4}\\b', '(?<=p=)\\w+', '^<.*>$']}}}\n";

/* Replace b by as much as it decodes to. */
static enum filter_status
decode(enum coding coding, struct buf *b)
{
	struct decoder *decoder = decoder_new(coding);
	enum filter_status status;
	struct buf in = *b;
	const char *error;

	*b = (struct buf){ 0 };
	do
		status = decoder_run(decoder, &in, 1, b, &error);
	while (status == FILTER_MORE && b->len < OUT_MAX);
	decoder_free(decoder);
	buf_free(&in);
	return (status);
}

static enum filter_status
run(int kind, const uint8_t *data, size_t len, size_t step, struct buf *out)
{
	static struct scrub *scrub;
	struct verdict verdict = {
		.rules = { egress_of(text)->groups[0].rules },
		.nrules = kind >> 4 & 1
	};
	enum coding coding = kind & BROTLI ? CODING_BROTLI : kind & 3;
	enum filter_status status, decoded;
	struct filter *filter;
	struct buf in = { 0 };
	size_t n;

	if (scrub == NULL)
		scrub_add(scrub = scrub_new(), "k", SECRET, strlen(SECRET));
	filter = filter_new(scrub, &verdict);
	filter_body(filter, coding, kind >> 2 & 3);
	if (coding != CODING_IDENTITY && (kind & HOLD))
		filter_hold(filter, 1);
	do {
		buf_add(&in, data, n = MIN(step, len));
		data += n;
		len -= n;
		do
			status = filter_run(filter, &in, len == 0, out);
		while (status == FILTER_MORE && out->len < OUT_MAX);
	} while (status == FILTER_HUNGRY);
	if (coding != CODING_IDENTITY &&
	    filter_head(filter) != FILTER_HEAD_DECODED) {
		decoded = decode(coding, out);
		REQUIRE(status != FILTER_DONE || decoded != FILTER_FAILED ||
		    (kind >> 2 & 3) != FRAMING_NONE);
		if (decoded != FILTER_DONE)
			status = decoded;
	}
	filter_free(filter);
	buf_free(&in);
	return (status);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	struct buf whole = { 0 }, cut = { 0 };
	enum filter_status one, other;
	enum framing framing;

	if (len < 2)
		return (0);
	framing = data[0] >> 2 & 3;
	if (framing == FRAMING_WEBSOCKET && (data[0] & (BROTLI | 3)))
		return (0);
	one = run(data[0], data + 2, len - 2, len, &whole);
	other = run(data[0], data + 2, len - 2, data[1] + 1, &cut);
	if (framing == FRAMING_NONE && cut.len > 0)
		REQUIRE(
		    memmem(cut.data, cut.len, SECRET, strlen(SECRET)) == NULL);
	if (framing != FRAMING_WEBSOCKET && one == FILTER_DONE &&
	    other == FILTER_DONE)
		REQUIRE(whole.len == cut.len &&
		    (cut.len == 0 ||
			memcmp(whole.data, cut.data, cut.len) == 0));
	buf_free(&whole);
	buf_free(&cut);
	return (0);
}
