/* Keeping other people's text harmless in logs, terminals and JSON. */

#include <sys/param.h>

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "base/text.h"

/* The years of four digits, in milliseconds since 1970. */
#define TIME_FIRST (-30610224000000)
#define TIME_LAST  253402300799999

/* The length of the printable character at s, or 0 if there is none. */
static size_t
printable_len(const unsigned char *s, size_t len)
{
	static const uint32_t shortest[] = { 0, 0, 0xa0, 0x800, 0x10000 };
	uint32_t c;
	size_t n;

	if (s[0] < 0x80)
		return (s[0] >= 0x20 && s[0] != 0x7f);
	if (s[0] < 0xc2 || s[0] > 0xf4)
		return (0);
	n = s[0] < 0xe0 ? 2 : s[0] < 0xf0 ? 3 : 4;
	if (n > len)
		return (0);
	c = s[0] & (0x7f >> n);
	for (size_t i = 1; i < n; i++) {
		if ((s[i] & 0xc0) != 0x80)
			return (0);
		c = c << 6 | (s[i] & 0x3f);
	}
	if (c < shortest[n] || c > 0x10ffff || (c >= 0xd800 && c <= 0xdfff))
		return (0);
	/* Line separators and bidirectional controls can disguise a line. */
	if (c == 0x61c || c == 0x200e || c == 0x200f ||
	    (c >= 0x2028 && c <= 0x202e) || (c >= 0x2066 && c <= 0x2069))
		return (0);
	return (n);
}

size_t
text_escape(char *dst, size_t size, const void *src, size_t len, int flags)
{
	const unsigned char *s = src;
	size_t out = 0, n;

	for (size_t in = 0; in < len; in += n) {
		n = printable_len(s + in, len - in);
		if ((flags & TEXT_KEEP_LINES) &&
		    (s[in] == '\n' || s[in] == '\t'))
			n = 1;
		if (out + (n > 0 ? n : 4) >= size)
			break;
		if (n > 0) {
			memcpy(dst + out, s + in, n);
			out += n;
		} else {
			out += snprintf(dst + out, 5, "\\x%02x", s[in]);
			n = 1;
		}
	}
	dst[out] = '\0';
	return (out);
}

int
text_is_printable(const char *s)
{
	size_t len = strlen(s), n;

	for (size_t i = 0; i < len; i += n)
		if ((n = printable_len(
			 (const unsigned char *)s + i, len - i)) == 0)
			return (0);
	return (1);
}

int
text_is_name(const char *s)
{
	size_t i;

	for (i = 0; i < NAME_SIZE && s[i] != '\0'; i++)
		if (!isalnum((unsigned char)s[i]) &&
		    (i == 0 || strchr("._-", s[i]) == NULL))
			return (0);
	return (i > 0 && i < NAME_SIZE);
}

int
text_begins(const char *text, const char *prefix)
{
	return (strncmp(text, prefix, strlen(prefix)) == 0);
}

const char *
text_after(const char *text, const char *prefix)
{
	return (text_begins(text, prefix) ? text + strlen(prefix) : NULL);
}

void
text_time(char dst[TIME_SIZE], int64_t ms)
{
	time_t seconds;
	struct tm tm = { 0 };
	size_t len;

	ms = MIN(MAX(ms, TIME_FIRST), TIME_LAST) - TIME_FIRST;
	seconds = ms / 1000 + TIME_FIRST / 1000;
	gmtime_r(&seconds, &tm);
	len = strftime(dst, TIME_SIZE, "%Y-%m-%dT%H:%M:%S", &tm);
	snprintf(dst + len, TIME_SIZE - len, ".%03dZ", (int)(ms % 1000));
}
