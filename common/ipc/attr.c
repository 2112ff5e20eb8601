/* Attribute lists.  Their bytes come from clients and guests. */

#include <string.h>

#include "ipc/attr.h"

struct header {
	uint32_t key;
	uint32_t len;
};

void
attr_add(struct buf *b, uint32_t key, const void *value, size_t len)
{
	struct header header = { key, len };

	buf_add(b, &header, sizeof(header));
	buf_add(b, value, len);
}

void
attr_add_string(struct buf *b, uint32_t key, const char *s)
{
	attr_add(b, key, s, strlen(s) + 1);
}

void
attr_add_number(struct buf *b, uint32_t key, uint64_t n)
{
	attr_add(b, key, &n, sizeof(n));
}

int
attrs_parse(struct attrs *list, const void *data, size_t len)
{
	const char *p = data;
	struct header h;

	*list = (struct attrs){ 0 };
	for (size_t at = 0; at < len; at += h.len) {
		if (len - at < sizeof(h))
			return (-1);
		memcpy(&h, p + at, sizeof(h));
		at += sizeof(h);
		if (h.key == 0 || h.len > len - at)
			return (-1);
		if (ATTR_KIND(h.key) == ATTR_STRING &&
		    strnlen(p + at, h.len) + 1 != h.len)
			return (-1);
		if (ATTR_KIND(h.key) == ATTR_NUMBER &&
		    h.len != sizeof(uint64_t))
			return (-1);
	}
	*list = (struct attrs){ data, len };
	return (0);
}

int
attrs_next(const struct attrs *list, uint32_t key, struct attr *a)
{
	struct header h;
	size_t at = 0;

	if (a->value != NULL)
		at = (const unsigned char *)a->value - list->data + a->len;
	for (; at < list->len; at += h.len) {
		memcpy(&h, list->data + at, sizeof(h));
		at += sizeof(h);
		if (key == 0 || h.key == key) {
			*a = (struct attr){ h.key, list->data + at, h.len };
			return (1);
		}
	}
	return (0);
}

const char *
attrs_string(const struct attrs *list, uint32_t key)
{
	struct attr a = { 0 };

	if (ATTR_KIND(key) != ATTR_STRING || !attrs_next(list, key, &a))
		return (NULL);
	return (a.value);
}

uint64_t
attrs_number(const struct attrs *list, uint32_t key, uint64_t otherwise)
{
	struct attr a = { 0 };
	uint64_t n = otherwise;

	if (ATTR_KIND(key) == ATTR_NUMBER && attrs_next(list, key, &a))
		memcpy(&n, a.value, sizeof(n));
	return (n);
}

size_t
attrs_count(const struct attrs *list, uint32_t key)
{
	size_t n = 0;

	ATTR_FOREACH(a, list, key)
		n++;
	return (n);
}
