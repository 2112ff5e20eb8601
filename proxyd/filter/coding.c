/* What headers say of a body's coding.  Both ends' headers are untrusted. */

#include <string.h>
#include <strings.h>

#include "base/util.h"
#include "coding.h"

/* Step over one item of a list, and say what coding it names. */
static enum coding
coding_next(const char **s, const char *end, int *refused)
{
	static const struct {
		const char *name;
		enum coding coding;
	} names[] = {
		{ "", CODING_IDENTITY },
		{ "identity", CODING_IDENTITY },
		{ "gzip", CODING_GZIP },
		{ "x-gzip", CODING_GZIP },
		{ "deflate", CODING_DEFLATE },
		{ "zstd", CODING_ZSTD },
		{ "br", CODING_BROTLI },
		{ "bzip2", CODING_OPAQUE },
		{ "compress", CODING_OPAQUE },
		{ "x-compress", CODING_OPAQUE },
		{ "dcb", CODING_OPAQUE },
		{ "dcz", CODING_OPAQUE },
		{ "lz4", CODING_OPAQUE },
		{ "lzma", CODING_OPAQUE },
		{ "snappy", CODING_OPAQUE },
		{ "xz", CODING_OPAQUE },
		/* S3's imitators keep this from the upload. */
		{ "aws-chunked", CODING_IDENTITY },
	};
	const char *p = *s, *name;
	size_t len;
	int weighted = 0, wanted = 0;

	while (p < end && (*p == ' ' || *p == '\t'))
		p++;
	for (name = p; p < end && strchr(",; \t", *p) == NULL; p++)
		continue;
	len = p - name;
	for (; p < end && *p != ','; p++) {
		weighted |= *p != ' ' && *p != '\t';
		wanted |= *p >= '1' && *p <= '9';
	}
	*refused = weighted && !wanted;
	*s = p < end ? p + 1 : end;
	for (size_t i = 0; i < nitems(names); i++)
		if (strlen(names[i].name) == len &&
		    strncasecmp(names[i].name, name, len) == 0)
			return (names[i].coding);
	return (CODING_UNKNOWN);
}

enum coding
coding_parse(enum coding before, const char *value, size_t len)
{
	enum coding coding;
	int odd;

	for (const char *p = value; len > 0 && p < value + len;) {
		coding = coding_next(&p, value + len, &odd);
		if (odd)
			return (CODING_OPAQUE);
		if (coding != CODING_IDENTITY)
			before = before == CODING_IDENTITY ? coding :
							     CODING_OPAQUE;
	}
	return (before);
}

const char *
coding_offer(const char *value, size_t len)
{
	/*
	 * zstd takes megabytes to decode, so it is the last resort.  So does
	 * Brotli, in which a secret cannot be masked once the reply has begun.
	 */
	static const char *const offers[] = { "identity", "gzip", "deflate",
		"gzip, deflate", "zstd", "gzip", "deflate", "gzip, deflate" };
	const unsigned int zstd = 1U << (CODING_ZSTD - CODING_GZIP);
	enum coding coding;
	unsigned int set = 0;
	int refused;

	for (const char *p = value; len > 0 && p < value + len;) {
		coding = coding_next(&p, value + len, &refused);
		if (!refused && coding != CODING_IDENTITY)
			set |= 1U << (coding - CODING_GZIP);
	}
	return (set <= zstd ? NULL : offers[set % nitems(offers)]);
}

int
charset_is_ascii(const char *type)
{
	static const char *const families[] = { "utf-8", "utf8", "us-ascii",
		"ascii", "binary", "iso-8859", "iso8859", "latin",
		"windows-125", "cp125", "koi8", "shift_jis", "euc-", "gb",
		"big5" };
	const char *p = type;
	int known = 1;

	while (known && (p = strcasestr(p, "charset=")) != NULL) {
		p += strlen("charset=");
		p += strspn(p, " \t\"'");
		known = *p == '\0';
		for (size_t i = 0; i < nitems(families); i++)
			known |= strncasecmp(
				     p, families[i], strlen(families[i])) == 0;
	}
	return (known);
}
