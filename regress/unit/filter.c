/* Scrubbing, redaction, decoding and framing, with the input cut every way. */

#include <sys/param.h>

#include <endian.h>

#include <zlib.h>
#include <zstd.h>

#include "base/base64.h"
#include "../../proxyd/filter/filter.h"
#include "egress_fixture.h"

#define SECRET	 "sk-A1/b+c\"d\\e%f&g h~?>?>XYZ0189"
#define PLAIN	 "tok_9f8e7d6c5b4a"
#define STARS	 "****************"
#define BYTES(s) s, sizeof(s) - 1

static struct scrub *scrub;
static struct config *config;
static struct verdict redacting;
static struct buf out;
static const char *failure;

struct job {
	const struct verdict *verdict;
	enum coding coding;
	enum framing framing;
	int unfinished;
	int held; /* its head waits */
};

/* Filter into out, in pieces of step bytes, or of random sizes if that is 0. */
static enum filter_status
run(struct job job, const void *data, size_t len, size_t step)
{
	struct filter *filter = filter_new(scrub, job.verdict);
	enum filter_status status;
	struct buf in = { 0 };
	size_t at = 0, n, before;

	buf_drop(&out, out.len);
	filter_body(filter, job.coding, job.framing);
	if (job.held)
		filter_hold(filter, 1);
	do {
		n = step > 0 ? step : pick(40);
		n = MIN(n, len - at);
		buf_add(&in, (const char *)data + at, n);
		at += n;
		do {
			before = out.len;
			status = filter_run(
			    filter, &in, at == len && !job.unfinished, &out);
			assert_true(
			    out.len - before < (size_t)2 * FILTER_PIECE);
		} while (status == FILTER_MORE);
	} while (status == FILTER_HUNGRY && at < len);
	failure = filter_error(filter);
	filter_free(filter);
	buf_free(&in);
	*(char *)buf_reserve(&out, 1) = '\0';
	return (status);
}

static void
expect(struct job job, const char *text, const char *wanted)
{
	for (size_t step = 1; step <= strlen(text); step++) {
		assert_int_equal(run(job, text, strlen(text), step),
		    job.unfinished ? FILTER_HUNGRY : FILTER_DONE);
		assert_string_equal((char *)out.data, wanted);
	}
}

static void
expect_masked(const char *spelled)
{
	char *text = xasprintf("<%s>", spelled), *wanted = xstrdup(text);

	memset(wanted + 1, '*', strlen(spelled));
	expect((struct job){ 0 }, text, wanted);
	free(text);
	free(wanted);
}

static void
escaped_secrets_are_masked(UNUSED void **state)
{
	expect_masked(SECRET);
	expect_masked("sk-A1%2Fb%2Bc%22d%5Ce%25f%26g%20h~%3F%3E%3F%3EXYZ0189");
	expect_masked("sk-A1/b%2bc%22d%5ce%25f%26g+h%7e?%3e?%3eXYZ0189");
	expect_masked(
	    "sk-A1\\/b+c\\\"d\\\\e%f\\u0026g h~?\\u003E?\\u003eXYZ0189");
	expect_masked(
	    "sk-A1&#x2F;b&#43;c&quot;d\\e%f&amp;g h~?&gt;?&gt;XYZ0189");
	expect_masked("tok%255F9f8e7d6c5b4a");
	expect_masked("746f6b5f396638653764366335623461");
	expect_masked("p\xc3\xa4ss\xf0\x9f\x94\x91word");
	expect_masked("p\\u00e4ss\\ud83d\\udd11word");
	expect_masked("p%C3%A4ss%F0%9F%94%91word");
}

/* Each byte spelled at random, among random bytes, cut at random. */
static void
any_mix_of_escapes_is_masked(UNUSED void **state)
{
	char text[512], wanted[512], *end, *start;

	for (int round = 0; round < 3000; round++) {
		end = text;
		for (int n = pick(100); n > 0; n--)
			*end++ = "tok_9%\\u0 \n"[pick(11)];
		start = end = stpcpy(end, "<");
		for (const char *p = PLAIN; *p != '\0'; p++)
			switch (pick(5)) {
			case 0:
				end += sprintf(
				    end, pick(2) ? "%%%02x" : "%%%02X", *p);
				break;
			case 1:
				end += sprintf(end, "\\u%04X", *p);
				break;
			default:
				*end++ = *p;
			}
		stpcpy(end, ">tok_9");
		stpcpy(wanted, text);
		memset(wanted + (start - text), '*', end - start);
		run((struct job){ 0 }, text, strlen(text), 0);
		assert_string_equal((char *)out.data, wanted);
	}
}

static void
base64_is_masked_at_every_offset(UNUSED void **state)
{
	static const char *const breaks[] = { "", "\n", "\r\n", "\\n" };
	struct buf coded = { 0 }, text = { 0 };
	size_t left;
	char *plain;

	for (int i = 0; i < 60 * 4 * 3; i++) {
		plain = xasprintf("%*s%send", i % 60, "", SECRET);
		base64_add(&coded, plain, strlen(plain));
		for (size_t k = 0; k < coded.len; k++) {
			if (k == 60)
				buf_add(&text, breaks[i / 60 % 4],
				    strlen(breaks[i / 60 % 4]));
			if (i / 240 == 1 && coded.data[k] == '/')
				buf_add(&text, "%2F", 3);
			else if (i / 240 == 2 && strchr("+/", coded.data[k]))
				buf_add(
				    &text, coded.data[k] == '+' ? "-" : "_", 1);
			else
				buf_add(&text, &coded.data[k], 1);
		}
		run((struct job){ 0 }, text.data, text.len, 0);
		left = strlen(SECRET) * 8 / 6 - 4;
		for (size_t k = 0; k < out.len && left > 0; k++)
			left -= out.data[k] == '*';
		if (left > 0 || out.len != text.len)
			fail_msg("case %d gave %s", i, out.data);
		buf_free(&coded);
		buf_free(&text);
		free(plain);
	}
}

static void
only_the_start_of_a_secret_is_held(UNUSED void **state)
{
	struct job open = { .unfinished = 1 };

	expect(open, "data: tok_9f\n\n", "data: tok_9f\n\n");
	expect(open, "line d\n", "line d\n");
	expect(open, "a tok_9f8e7d6c5b4", "a ");
	expect(open, "a tok_%3", "a ");
	expect(open, "a " PLAIN "\n", "a " STARS "\n");
	expect(open, "a toke!", "a toke!");
	expect((struct job){ 0 }, "a tok_9f8e7d6c5b4", "a tok_9f8e7d6c5b4");
	expect((struct job){ 0 }, "tok_" PLAIN PLAIN, "tok_" STARS STARS);

	/* Two secrets that overlap. */
	expect_masked(PLAIN "-and-more");
}

/* Or a server could learn a secret from a guest that watches it guess. */
static void
holding_back_confirms_no_guess(UNUSED void **state)
{
	static const char *const spellings[] = { PLAIN,
		"746f6b5f396638653764366335623461", "dG9rXzlmOGU3ZDZjNWI0Y" };
	struct job open = { .unfinished = 1 };
	char guess[64];
	size_t right;

	for (size_t i = 0; i < nitems(spellings); i++)
		for (size_t n = 8; n < strlen(spellings[i]); n++) {
			memcpy(guess, spellings[i], n);
			run(open, guess, n, n);
			right = out.len;
			for (guess[n - 1] = 'A'; guess[n - 1] <= 'Z';
			     guess[n - 1]++) {
				run(open, guess, n, n);
				assert_int_equal(out.len, right);
			}
		}
}

static void
other_bytes_are_untouched(UNUSED void **state)
{
	static unsigned char noise[1 << 20];

	for (size_t i = 0; i < sizeof(noise); i++)
		noise[i] = pick(256);
	assert_int_equal(
	    run((struct job){ 0 }, noise, sizeof(noise), 300000), FILTER_DONE);
	assert_int_equal(out.len, sizeof(noise));
	assert_memory_equal(out.data, noise, sizeof(noise));
}

static void
rotated_secrets_are_kept_for_a_while(UNUSED void **state)
{
	char value[] = "rotated-0";

	for (int i = 0; i <= SCRUB_KEPT; i++) {
		value[8] = (char)('0' + i);
		scrub_add(scrub, "rotating", value, strlen(value));
		scrub_add(scrub, "rotating", value, strlen(value));
	}
	expect((struct job){ 0 }, "rotated-0 rotated-1 rotated-4 " PLAIN,
	    "rotated-0 ********* ********* " STARS);
}

static void
json_fields_are_blanked(UNUSED void **state)
{
	static const char *const cases[][2] = {
		{ "{\"ssn\":\"1\\\"2\",\"a\":\"ssn\"}",
		    "{\"ssn\":\"****\",\"a\":\"ssn\"}" },
		{ "[{\"ssn\" :\n-1.5e3},{\"ssn\":false}]",
		    "[{\"ssn\" :\n0     },{\"ssn\":null }]" },
		{ "{\"ssn\":{\"a\":[\"}\"]},\"b\":1}",
		    "{\"ssn\":{         },\"b\":1}" },
		{ "{\"\\u0073sn\":[1],\"ssn2\":1}",
		    "{\"\\u0073sn\":[ ],\"ssn2\":1}" },
		{ ": \"odd\ndata: {\"ssn\":7}\n\n",
		    ": \"odd\ndata: {\"ssn\":0}\n\n" },
		{ "{\"a\":\"\\\"ssn\\\":1\"}", "{\"a\":\"\\\"ssn\\\":1\"}" },
	};

	for (size_t i = 0; i < nitems(cases); i++)
		expect((struct job){ &redacting }, cases[i][0], cases[i][1]);
}

static void
patterns_match_across_pieces(UNUSED void **state)
{
	struct job job = { &redacting };
	char *endless = xasprintf("BEGIN%*s", 1 << 20, "");

	expect(job, "1234567812345678 x1234567812345678 12345678123456789",
	    STARS " x1234567812345678 12345678123456789");
	expect(job, "pin=42 spin 42 BEGIN a\nb END.",
	    "pin=** spin 42 *************.");
	expect(job, "BEGIN " PLAIN, "BEGIN " STARS);
	job.unfinished = 1;
	expect(job, "data: 123\n\n", "data: 123\n\n");
	expect(job, "a 12345678", "a ");

	assert_int_equal(
	    run(job, endless, strlen(endless), 1 << 16), FILTER_FAILED);
	assert_int_equal(out.len, 0);
	free(endless);
}

static void
headers_are_masked_or_dropped(UNUSED void **state)
{
	struct filter *filter = filter_new(scrub, &redacting);
	struct filter *plain = filter_new(scrub, NULL);
	char value[] = "Bearer " PLAIN "; pin=7; tok_";

	filter_text(filter, value, strlen(value));
	assert_string_equal(value, "Bearer " STARS "; pin=*; tok_");
	assert_true(filter_drops(filter, BYTES("set-cookie")));
	assert_false(filter_drops(filter, BYTES("set-cookie2")));
	assert_true(filter_covers(filter, &redacting));
	assert_false(filter_covers(plain, &redacting));
	filter_free(filter);
	filter_free(plain);
}

static void
codings_are_named_and_offered(UNUSED void **state)
{
	assert_int_equal(
	    coding_parse(CODING_IDENTITY, BYTES(" GZip ")), CODING_GZIP);
	assert_int_equal(
	    coding_parse(CODING_ZSTD, BYTES("identity")), CODING_ZSTD);
	assert_int_equal(
	    coding_parse(CODING_GZIP, BYTES("gzip")), CODING_OPAQUE);
	assert_int_equal(
	    coding_parse(CODING_IDENTITY, BYTES("none")), CODING_UNKNOWN);
	assert_int_equal(
	    coding_parse(CODING_IDENTITY, BYTES("xz")), CODING_OPAQUE);
	assert_int_equal(
	    coding_parse(CODING_IDENTITY, BYTES("identity br")), CODING_OPAQUE);
	assert_string_equal(
	    coding_offer(BYTES("br, zstd;q=0.5, gzip")), "gzip");
	assert_string_equal(coding_offer(BYTES("br, zstd")), "zstd");
	assert_null(coding_offer(BYTES("deflate,gzip;q=0.5,br;q=0")));
	assert_string_equal(coding_offer(BYTES("br, gzip;q=0, *")), "identity");
	assert_int_equal(
	    framing_of_type(BYTES("application/grpc+proto")), FRAMING_GRPC);
	assert_int_equal(
	    framing_of_type(BYTES("application/grpc-web-text")), FRAMING_NONE);
}

/* window is zlib's, or 0 for zstd. */
static void
pack(struct buf *dst, int window, const void *data, size_t len)
{
	z_stream z = { .next_in = (void *)data, .avail_in = len };

	z.next_out = buf_reserve(dst, z.avail_out = len + 1024);
	if (window == 0) {
		dst->len += ZSTD_compress(
		    z.next_out, z.avail_out, data, len, 1);
		return;
	}
	assert_int_equal(deflateInit2(&z, 1, Z_DEFLATED, window, 8, 0), Z_OK);
	assert_int_equal(deflate(&z, Z_FINISH), Z_STREAM_END);
	dst->len += z.total_out;
	deflateEnd(&z);
}

static void
compressed_bodies_are_scanned(UNUSED void **state)
{
	static const int kinds[][2] = { { CODING_GZIP, 31 },
		{ CODING_DEFLATE, 15 }, { CODING_DEFLATE, -15 },
		{ CODING_ZSTD, 0 } };
	char *text = xasprintf(
	    "%*s" PLAIN "%*s", 3 * FILTER_PIECE - 8, "", FILTER_PIECE - 8, "");
	struct buf packed = { 0 };
	struct job job = { .held = 1 };

	for (size_t i = 0; i < nitems(kinds); i++) {
		job.coding = kinds[i][0];
		pack(&packed, kinds[i][1], text, strlen(text));
		for (size_t step = 0; step < 3; step++) {
			assert_int_equal(run(job, packed.data, packed.len,
					     step == 2 ? packed.len : step),
			    FILTER_DONE);
			assert_int_equal(out.len, strlen(text));
			assert_non_null(
			    strstr((char *)out.data, " " STARS " "));
		}
		assert_int_equal(
		    run(job, packed.data, packed.len - 1, 0), FILTER_FAILED);
		assert_int_equal(
		    run(job, BYTES("\xff" PLAIN), 0), FILTER_FAILED);
		assert_int_equal(run(job, "", 0, 0), FILTER_DONE);
		buf_drop(&packed, packed.len);
		if (job.coding == CODING_DEFLATE)
			continue;
		pack(&packed, kinds[i][1], PLAIN, 5);
		pack(&packed, kinds[i][1], &PLAIN[5], strlen(PLAIN) - 5);
		assert_int_equal(
		    run(job, packed.data, packed.len, 0), FILTER_DONE);
		assert_string_equal((char *)out.data, STARS);
		buf_drop(&packed, packed.len);
	}
	buf_free(&packed);
	free(text);
}

/* In blocks of random sizes, with or without zstd's checksum and size. */
static void
pack_in_blocks(struct buf *dst, int window, const char *text, size_t len)
{
	static const int flushes[] = { Z_BLOCK, Z_SYNC_FLUSH, Z_FULL_FLUSH };
	ZSTD_outBuffer to = { buf_reserve(dst, 4 * len + 99), 4 * len + 99 };
	z_stream z = { .next_out = to.dst, .avail_out = to.size };
	ZSTD_CCtx *zstd = ZSTD_createCCtx();
	size_t n;

	ZSTD_CCtx_setParameter(zstd, ZSTD_c_checksumFlag, (int)pick(2));
	if (pick(2))
		ZSTD_CCtx_setPledgedSrcSize(zstd, len);
	if (window != 0)
		deflateInit2(&z, (int)pick(10), Z_DEFLATED, window, 8, 0);
	for (; len > 0; text += n, len -= n) {
		n = 1 + pick(400);
		z.avail_in = n = MIN(n, len);
		z.next_in = (void *)text;
		if (window != 0)
			deflate(&z, n == len ? Z_FINISH : flushes[pick(3)]);
		else
			ZSTD_compressStream2(zstd, &to,
			    &(ZSTD_inBuffer){ text, n, 0 },
			    n == len ? ZSTD_e_end : ZSTD_e_flush);
	}
	dst->len += window != 0 ? z.total_out : to.pos;
	deflateEnd(&z);
	ZSTD_freeCCtx(zstd);
}

/* As much of out as decodes.  Returns whether it is whole, checksums and all.
 */
static int
unpack(int window, char *text, size_t size)
{
	z_stream z = { .next_in = out.data,
		.avail_in = out.len,
		.next_out = memset(text, 0, size),
		.avail_out = size - 1 };
	int rv;

	if (window == 0)
		return (!ZSTD_isError(
		    ZSTD_decompress(text, size - 1, out.data, out.len)));
	inflateInit2(&z, window);
	while (
	    (rv = inflate(&z, Z_SYNC_FLUSH)) == Z_STREAM_END && z.avail_in > 0)
		inflateReset(&z);
	inflateEnd(&z);
	return (rv == Z_STREAM_END);
}

static void
a_stream_goes_on_as_it_came_until_it_must_be_masked(UNUSED void **state)
{
	static const int kinds[][2] = { { CODING_GZIP, 31 },
		{ CODING_DEFLATE, 15 }, { CODING_DEFLATE, -15 },
		{ CODING_ZSTD, 0 } };
	char text[4000] = "", got[sizeof(text) + 1];
	size_t len = sizeof(text) - 1, at, first, spliced = 0;
	struct buf packed = { 0 };
	struct job job = { 0 };
	int window;

	for (int round = 0; round < 600; round++) {
		job.coding = kinds[round % 4][0];
		window = kinds[round % 4][1];
		for (size_t i = 0; i < len; i++)
			text[i] = "tok_9 \n"[pick(7)];
		at = pick(len - strlen(PLAIN));
		if (round % 3 != 0)
			memcpy(text + at, PLAIN, sizeof(PLAIN) - 1);
		/* gzip and zstd may come as several streams. */
		first = job.coding == CODING_DEFLATE ? 0 : pick(len);
		pack_in_blocks(&packed, window, text, first);
		pack_in_blocks(&packed, window, text + first, len - first);
		if (run(job, packed.data, packed.len,
			round % 5 ? packed.len : 0) != FILTER_DONE) {
			/* The input paused just where a partial flush would. */
			assert_true(round % 5 == 0 && round % 3 != 0);
			assert_non_null(strstr(failure, "too far in"));
			unpack(window, got, sizeof(got));
			assert_in_range(strlen(got), 0, at);
		} else if (round % 3 == 0) {
			assert_int_equal(out.len, packed.len);
			assert_memory_equal(out.data, packed.data, out.len);
		} else {
			memset(text + at, SCRUB_MASK, strlen(PLAIN));
			/* A bare stream that starts again gets its wrapper. */
			assert_true(unpack(window, got, sizeof(got)) ||
			    (window < 0 && unpack(15, got, sizeof(got))));
			assert_string_equal(got, text);
			spliced++;
		}
		buf_free(&packed);
	}
	assert_true(spliced > 320);
}

/* Its code would tell which bytes the rest of it holds. */
static void
no_part_of_an_unfinished_block_goes_on(UNUSED void **state)
{
	struct job job = { .coding = CODING_GZIP, .unfinished = 1 };
	struct buf packed = { 0 };

	pack(&packed, 31, BYTES("some words that come before " PLAIN));
	assert_int_equal(
	    run(job, packed.data, packed.len - 12, 1), FILTER_HUNGRY);
	assert_int_equal(out.len, 10);
	buf_free(&packed);
}

static void
expansion_is_bounded(UNUSED void **state)
{
	struct filter *filter = filter_new(scrub, NULL);
	void *zeros = xcalloc(4, MIB);
	struct buf in = { 0 };

	for (int i = 0; i < 32; i++)
		pack(&in, 0, zeros, 4 * MIB);
	filter_body(filter, CODING_ZSTD, FRAMING_NONE);
	while (filter_run(filter, &in, 1, &out) == FILTER_MORE)
		buf_drop(&out, out.len);
	assert_string_equal(
	    filter_error(filter), "the compressed reply expands too far");
	filter_free(filter);
	buf_free(&in);
	free(zeros);
}

static void
websocket_messages_are_masked_across_frames(UNUSED void **state)
{
	struct job job = { .framing = FRAMING_WEBSOCKET, .unfinished = 1 };
	static const char *const bad[] = { "\xc1\x01x", "\x81\x81xxxxx",
		"\x80\x01x", "\x89\x7e\x01\x01", "\x01\x01x\x81\x01x" };
	static unsigned char big[10 + 70000] = { 0x82, 127, [7] = 1, 0x11,
		0x70 };

	expect(job,
	    "\x01\x05tok_9"
	    "\x89\x10" PLAIN "\x80\x0c"
	    "f8e7d6c5b4a!",
	    "\x89\x10" STARS "\x81\x11" STARS "!");
	expect(job, "\x81\x04tok_\x81\x01t", "\x81\x04tok_\x81\x01t");
	run(job, BYTES("\x02\x03!to\x80\x00"), 99);
	assert_string_equal((char *)out.data, "\x02\x01!\x80\x02to");
	run(job, big, sizeof(big), 1000);
	assert_int_equal(out.len, sizeof(big));
	assert_memory_equal(out.data, big, sizeof(big));

	for (size_t i = 0; i < nitems(bad); i++)
		assert_int_equal(
		    run(job, bad[i], strlen(bad[i]), 1), FILTER_FAILED);
	job.unfinished = 0;
	assert_int_equal(run(job, BYTES("\x01\x05tok_9"), 1), FILTER_FAILED);
	assert_int_equal(out.len, 0);
}

static void
a_message_that_ends_is_not_held(UNUSED void **state)
{
	struct job grpc = { .framing = FRAMING_GRPC, .unfinished = 1 };
	struct job postgres = { .framing = FRAMING_POSTGRES, .unfinished = 1 };

	for (size_t step = 1; step < 30; step++) {
		run(grpc,
		    BYTES("\0\0\0\0\0"
			  "\0\0\0\0\x11" PLAIN "t"),
		    step);
		assert_int_equal(out.len, 27);
		assert_string_equal((char *)out.data + 10, STARS "t");
		run(postgres,
		    BYTES("1\0\0\0\4"
			  "D\0\0\0\x15" PLAIN "t"),
		    step);
		assert_int_equal(out.len, 27);
		assert_string_equal((char *)out.data + 10, STARS "t");
	}
	assert_int_equal(run(grpc, BYTES("\1\0\0\0\1x"), 1), FILTER_FAILED);
	assert_non_null(strstr(failure, "compressed"));
	assert_int_equal(run(postgres, BYTES("D\0\0\0\3"), 1), FILTER_FAILED);
}

static void
add_packed_message(struct buf *b, int window, const void *data, size_t len)
{
	struct buf packed = { 0 };
	uint32_t size;

	pack(&packed, window, data, len);
	size = htobe32(packed.len);
	buf_add(b, "\1", 1);
	buf_add(b, &size, sizeof(size));
	buf_add(b, packed.data, packed.len);
	buf_free(&packed);
}

static void
compressed_grpc_messages_are_unpacked(UNUSED void **state)
{
	static const char plain[] = "\0\0\0\0\x11" STARS "t";
	static const int windows[] = { 31, 15, 0 };
	struct job grpc = { .framing = FRAMING_GRPC };
	size_t len = sizeof(plain) - 1, huge = GRPC_UNPACKED_MAX + 1;
	char *zeros = xcalloc(huge, 1);
	struct buf in = { 0 };

	for (size_t i = 0; i < nitems(windows); i++)
		add_packed_message(&in, windows[i], BYTES(PLAIN "t"));
	for (size_t step = 1; step <= in.len; step++) {
		assert_int_equal(run(grpc, in.data, in.len, step), FILTER_DONE);
		assert_int_equal(out.len, nitems(windows) * len);
		for (size_t i = 0; i < nitems(windows); i++)
			assert_memory_equal(out.data + i * len, plain, len);
	}
	buf_free(&in);
	add_packed_message(&in, 0, zeros, huge);
	assert_int_equal(run(grpc, in.data, in.len, 100), FILTER_FAILED);
	assert_non_null(strstr(failure, "too large"));
	buf_free(&in);
	free(zeros);
}

static int
setup(UNUSED void **state)
{
	config = config_of(
	    "groups: {g: {host: a.b, redact: {headers: Set-Cookie,"
	    "json_fields: [ssn], patterns: ['\\b\\d{16}\\b',"
	    "'(?<=pin=)\\d+', '(?s)BEGIN.*?END']}}}");
	redacting.rules[redacting.nrules++] = config->egress->groups[0].rules;
	scrub = scrub_new();
	scrub_add(scrub, "odd", BYTES(SECRET));
	scrub_add(scrub, "plain", BYTES(PLAIN));
	scrub_add(scrub, "overlapping", BYTES("5b4a-and-more"));
	scrub_add(scrub, "wide", BYTES("p\xc3\xa4ss\xf0\x9f\x94\x91word"));
	return (0);
}

static int
teardown(UNUSED void **state)
{
	scrub_free(scrub);
	config_free(config);
	buf_free(&out);
	return (0);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(escaped_secrets_are_masked),
		cmocka_unit_test(any_mix_of_escapes_is_masked),
		cmocka_unit_test(base64_is_masked_at_every_offset),
		cmocka_unit_test(only_the_start_of_a_secret_is_held),
		cmocka_unit_test(holding_back_confirms_no_guess),
		cmocka_unit_test(other_bytes_are_untouched),
		cmocka_unit_test(rotated_secrets_are_kept_for_a_while),
		cmocka_unit_test(json_fields_are_blanked),
		cmocka_unit_test(patterns_match_across_pieces),
		cmocka_unit_test(headers_are_masked_or_dropped),
		cmocka_unit_test(codings_are_named_and_offered),
		cmocka_unit_test(compressed_bodies_are_scanned),
		cmocka_unit_test(
		    a_stream_goes_on_as_it_came_until_it_must_be_masked),
		cmocka_unit_test(no_part_of_an_unfinished_block_goes_on),
		cmocka_unit_test(expansion_is_bounded),
		cmocka_unit_test(websocket_messages_are_masked_across_frames),
		cmocka_unit_test(a_message_that_ends_is_not_held),
		cmocka_unit_test(compressed_grpc_messages_are_unpacked),
	};

	return (cmocka_run_group_tests(tests, setup, teardown));
}
