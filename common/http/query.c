/* Queries and forms, whose text may be a guest's. */

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "http/query.h"

static int
is_among(char c, const char *set)
{
	return (c != '\0' && strchr(set, c) != NULL);
}

int
query_next(
    const char *text, size_t len, const char *separators, struct query_pair *p)
{
	size_t at = p->name != NULL ? p->value + p->value_len - text : 0, end;
	const char *equals;

	while (at < len && is_among(text[at], separators))
		at++;
	if (at == len)
		return (0);
	for (end = at; end < len && !is_among(text[end], separators); end++)
		continue;
	p->name = text + at;
	equals = memchr(p->name, '=', end - at);
	p->name_len = equals != NULL ? (size_t)(equals - p->name) : end - at;
	p->value = p->name + p->name_len + (equals != NULL);
	p->value_len = text + end - p->value;
	return (1);
}

void
query_decode(struct buf *out, const char *text, size_t len)
{
	unsigned char c;

	for (size_t i = 0; i < len; i++) {
		c = text[i] == '+' ? ' ' : text[i];
		if (c == '%' && len - i > 2 &&
		    isxdigit((unsigned char)text[i + 1]) &&
		    isxdigit((unsigned char)text[i + 2])) {
			c = strtoul((char[]){ text[i + 1], text[i + 2], '\0' },
			    NULL, 16);
			i += 2;
		}
		buf_add(out, &c, 1);
	}
}

void
query_encode(struct buf *out, const void *text, size_t len)
{
	static const char digits[] = "0123456789ABCDEF";
	const unsigned char *p = text;

	for (size_t i = 0; i < len; i++)
		if (isalnum(p[i]) || is_among((char)p[i], "-._~"))
			buf_add(out, &p[i], 1);
		else
			buf_add(out,
			    (char[]){
				'%', digits[p[i] >> 4], digits[p[i] & 0xf] },
			    3);
}
