/*
 * Making a guest's request target fit for the audit log.  This runs in uplink.
 */

#include <sys/param.h>

#include <ctype.h>
#include <string.h>

#include <bsd/string.h>

#include "logpath.h"

#define LOOK_MAX     (2 * LOGPATH_SIZE) /* of the target */
#define MIXED_MIN    16 /* letters and digits in a row that make a token */
#define WORD_LEN_MAX 28 /* a longer one is a token, or may be */

struct line {
	char *text;
	size_t len;
	int cut;
};

static void
line_add(struct line *line, unsigned char c)
{
	int plain = c > ' ' && c < 0x7f && c != '"' && c != '\\';

	if ((line->cut |= line->len + 3 + sizeof("...") > LOGPATH_SIZE))
		return;
	line->text[line->len++] = plain ? (char)c : '%';
	if (!plain) {
		line->text[line->len++] = "0123456789ABCDEF"[c >> 4];
		line->text[line->len++] = "0123456789ABCDEF"[c & 0xf];
	}
}

static int
is_token_byte(unsigned char c)
{
	return (isalnum(c) || c == '-' || c == '_' || c == '+' || c == '%' ||
	    c == SCRUB_MASK);
}

/*
 * Words with dashes and versions are not tokens; keys, digests and UUIDs are.
 */
static int
is_token(const unsigned char *s, size_t len)
{
	size_t run = 0;
	int digit = 0, letter = 0, upper = 0, lower = 0, digits = 0, hex = 1;

	for (size_t i = 0; i < len; i++) {
		if (s[i] == SCRUB_MASK && len > 1)
			return (1);
		hex &= isxdigit(s[i]) || s[i] == '-';
		if (!isalnum(s[i])) {
			run = digit = letter = 0;
			continue;
		}
		digits |= digit |= isdigit(s[i]) != 0;
		letter |= isalpha(s[i]) != 0;
		upper |= isupper(s[i]) != 0;
		lower |= islower(s[i]) != 0;
		if (++run >= WORD_LEN_MAX ||
		    (run >= MIXED_MIN && digit && letter))
			return (1);
	}
	return (len >= WORD_LEN_MAX && (hex || (upper && lower && digits)));
}

static void
line_add_words(struct line *line, const unsigned char *s, size_t len)
{
	size_t n;

	for (size_t i = 0; i < len; i += n) {
		for (n = 0; i + n < len && is_token_byte(s[i + n]); n++)
			continue;
		if (is_token(s + i, n)) {
			line_add(line, SCRUB_MASK);
			continue;
		}
		n = MAX(n, 1);
		for (size_t k = 0; k < n; k++)
			line_add(line, s[i + k]);
	}
}

static size_t
span_until(const unsigned char *s, size_t len, const char *stops)
{
	size_t n = 0;

	while (n < len && (s[n] == '\0' || strchr(stops, s[n]) == NULL))
		n++;
	return (n);
}

size_t
logpath(char dst[LOGPATH_SIZE], const struct scrub *scrub, const char *target,
    size_t whole)
{
	unsigned char s[LOOK_MAX];
	struct line line = { dst };
	size_t len = MIN(whole, sizeof(s)), i, n;

	memcpy(s, target, len);
	len = scrub_scan(
	    scrub, (const unsigned char *)target, s, len, len == whole);
	i = span_until(s, len, "?#");
	line_add_words(&line, s, i);

	/*
	 * Of the query, only names that have a value: a lone word may be one.
	 */
	for (; i < len && s[i] != '#'; i += span_until(s + i, len - i, "&#")) {
		line_add(&line, s[i++]);
		n = span_until(s + i, len - i, "=&#");
		if (i + n < len && s[i + n] == '=')
			line_add_words(&line, s + i, n + 1);
	}
	strlcpy(dst + line.len, line.cut || len < whole ? "..." : "",
	    sizeof("..."));
	return (strlen(dst));
}
