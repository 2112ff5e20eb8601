/* Reading and matching a request's path, which is a guest's text. */

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "policy/policy_path.h"

unsigned int
path_steps(const char *path, size_t len)
{
	unsigned int steps = 0;
	char next;

	for (size_t i = 0; i < len; i++) {
		next = i + 1 < len ? path[i + 1] : '\0';
		/*
		 * An escape, a backslash or a cut can uncover any later step.
		 */
		if (path[i] == '%')
			return (2 * PATH_DOTS - 1);
		if (path[i] == '\\')
			steps |= PATH_BACKSLASH | PATH_MERGE | PATH_DOTS;
		else if (path[i] == ';')
			steps |= PATH_CUT | PATH_MERGE | PATH_DOTS;
		else if (path[i] == '/' && next == '/')
			steps |= PATH_MERGE;
		else if (path[i] == '/' && next == '.')
			steps |= PATH_DOTS;
	}
	return (steps);
}

static int
hex_value(unsigned char c)
{
	if (c >= '0' && c <= '9')
		return (c - '0');
	c |= 0x20;
	return (c >= 'a' && c <= 'f' ? c - 'a' + 10 : -1);
}

static int
is_unreserved(int c)
{
	return (isalnum(c) || c == '-' || c == '.' || c == '_' || c == '~');
}

/* Escapes that stay are put in upper case, which changes no meaning. */
static size_t
path_decode(char *s, size_t len, unsigned int step)
{
	size_t out = 0;
	int high, low;

	for (size_t in = 0; in < len; in++) {
		s[out++] = s[in];
		if (s[in] != '%' || len - in < 3 ||
		    (high = hex_value(s[in + 1])) < 0 ||
		    (low = hex_value(s[in + 2])) < 0)
			continue;
		if (step == PATH_DECODE ||
		    (step != 0 && is_unreserved(high << 4 | low))) {
			s[out - 1] = (char)(high << 4 | low);
		} else {
			s[out++] = "0123456789ABCDEF"[high];
			s[out++] = "0123456789ABCDEF"[low];
		}
		in += 2;
	}
	return (out);
}

/* Then what an escape within a parameter stands for is never seen. */
static size_t
path_strip(char *s, size_t len)
{
	size_t out = 0;
	int parameter = 0;

	for (size_t in = 0; in < len; in++)
		if (!(parameter = s[in] == ';' || (parameter && s[in] != '/')))
			s[out++] = s[in];
	return (out);
}

static size_t
path_tidy(char *s, size_t len, unsigned int steps)
{
	size_t out = 0;
	int parameter = 0;
	char c;

	for (size_t in = 0; in < len; in++) {
		c = (steps & PATH_BACKSLASH) && s[in] == '\\' ? '/' : s[in];
		if (steps & PATH_CUT) {
			if (c == '?' || c == '#' || c == '\0')
				break;
			if ((parameter = c == ';' || (parameter && c != '/')))
				continue;
		}
		if (!(steps & PATH_MERGE) || c != '/' || out == 0 ||
		    s[out - 1] != '/')
			s[out++] = c;
	}
	return (out);
}

/* RFC 3986, 5.2.4.  Each turn takes one segment and the slash before it. */
static size_t
path_drop_dots(char *s, size_t len)
{
	size_t out = 0, n;
	int up;

	for (size_t in = 0; in < len; in += n) {
		for (n = 1; in + n < len && s[in + n] != '/'; n++)
			continue;
		up = n == 3 && memcmp(s + in, "/..", 3) == 0;
		if (!up && (n != 2 || memcmp(s + in, "/.", 2) != 0)) {
			memmove(s + out, s + in, n);
			out += n;
			continue;
		}
		while (up && out > 0)
			up = s[--out] != '/';
		if (in + n == len)
			s[out++] = '/';
	}
	return (out);
}

size_t
path_read(char *dst, const char *path, size_t len, unsigned int steps)
{
	memcpy(dst, path, len);
	if (steps & PATH_STRIP)
		len = path_strip(dst, len);
	len = path_decode(dst, len,
	    steps & PATH_DECODE ? PATH_DECODE : steps & PATH_DECODE_PLAIN);
	if ((steps & PATH_STRIP) && (steps & PATH_DECODE_AGAIN))
		len = path_strip(dst, len);
	if (steps & PATH_DECODE_AGAIN)
		len = path_decode(dst, len, PATH_DECODE);
	if (steps & (PATH_BACKSLASH | PATH_CUT | PATH_MERGE))
		len = path_tidy(dst, len, steps);
	if (steps & PATH_DOTS)
		len = path_drop_dots(dst, len);
	return (len);
}

/* Only the latest star is ever retried, so no input makes this explode. */
static int
glob(const char *pattern, size_t plen, const char *s, size_t len, int loose)
{
	size_t p = 0, i = 0, star = 0, retry = 0;

	while (i < len) {
		if (p < plen && pattern[p] == '*') {
			if ((star = ++p) == plen)
				return (1);
			retry = i;
		} else if (p < plen &&
		    (pattern[p] == s[i] ||
			(loose &&
			    tolower((unsigned char)pattern[p]) ==
				tolower((unsigned char)s[i])))) {
			p++;
			i++;
		} else if (star > 0) {
			p = star;
			i = ++retry;
		} else {
			return (0);
		}
	}
	while (p < plen && pattern[p] == '*')
		p++;
	return (p == plen);
}

int
path_matches(const char *pattern, unsigned int steps, const char *reading,
    size_t len, int loose)
{
	char same[PATTERN_LEN_MAX];
	size_t plen = path_read(
	    same, pattern, strnlen(pattern, sizeof(same)), steps);

	if (glob(same, plen, reading, len, loose))
		return (1);
	if (!loose)
		return (0);
	if (plen > 1 && same[plen - 1] == '/')
		plen--;
	if (len > 1 && reading[len - 1] == '/')
		len--;
	return (glob(same, plen, reading, len, loose));
}

int
pattern_matches(const char *pattern, const char *text)
{
	return (glob(pattern, strlen(pattern), text, strlen(text), 0));
}

int
path_patterns_overlap(const char *a, const char *b)
{
	size_t i = strlen(a), j = strlen(b);

	if (strchr(a, '*') == NULL)
		return (glob(b, j, a, i, 0));
	if (strchr(b, '*') == NULL)
		return (glob(a, i, b, j, 0));

	/* Each one's stars can take the other's middle; only the ends count. */
	for (size_t k = 0; a[k] != '*' && b[k] != '*'; k++)
		if (a[k] != b[k])
			return (0);
	while (a[--i] != '*' && b[--j] != '*')
		if (a[i] != b[j])
			return (0);
	return (1);
}

int
path_may_end_early(const char *path, size_t len)
{
	char read[PATH_LEN_MAX];

	if (len > sizeof(read))
		return (1);
	len = path_read(read, path, len, PATH_DECODE | PATH_DECODE_AGAIN);
	for (size_t i = 0; i < len; i++)
		if (strchr(";?#", read[i]) != NULL)
			return (1);
	return (0);
}

/* PHP reads a dot in a name as an underscore. */
static int
names_method(const char *name, size_t len)
{
	static const char word[] = "method";
	char read[3 * sizeof(word) + 1];

	return (len < sizeof(read) &&
	    path_read(read, name, len, PATH_DECODE) == 1 + strlen(word) &&
	    (read[0] == '_' || read[0] == '.') &&
	    strncasecmp(read + 1, word, strlen(word)) == 0);
}

size_t
query_methods(const char *target, size_t len, struct query_method *last)
{
	const char *end = target + len, *p = memchr(target, '?', len), *name;
	const char *equals;
	size_t count = 0;

	while (p != NULL && p < end) {
		for (name = ++p; p < end && *p != '&' && *p != ';';)
			p++;
		equals = memchr(name, '=', p - name);
		if (!names_method(name, (equals != NULL ? equals : p) - name))
			continue;
		count++;
		last->value = equals != NULL ? equals + 1 : p;
		last->len = p - last->value;
	}
	return (count);
}

int
query_overrides_method(const char *target, size_t len)
{
	return (query_methods(target, len, &(struct query_method){ 0 }) > 0);
}
