/* Whole listings.  They are the store's word, which nothing authenticates. */

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "bucket.h"
#include "names.h"
#include "trouble.h"

#define OBJECTS_MAX ((size_t)1 << 26) /* in one folder */

struct hash
names_id(const char *hex)
{
	struct hash id = { 0 };

	for (size_t i = 0; hex[2 * i] != '\0'; i++)
		id.bytes[i] = strtoul(
		    (char[]){ hex[2 * i], hex[2 * i + 1], '\0' }, NULL, 16);
	return (id);
}

int
names_compare(const void *a, const void *b)
{
	return (memcmp(a, b, sizeof(struct hash)));
}

struct name *
names_find(const struct names *names, const void *id)
{
	return (
	    bsearch(id, names->v, names->n, sizeof(*names->v), names_compare));
}

static void
add(struct names *names, const struct listed *object)
{
	struct hash id = names_id(object->key);
	uint64_t start;

	memcpy(&start, &id, sizeof(start));
	names->digest += start ^ (uint64_t)object->modified;
	names->v[names->n++] = (struct name){ id };
}

int
names_list(struct names *names, const char *folder, const char *shape)
{
	struct walk w = { folder, shape };
	int rv;

	*names = (struct names){ 0 };
	while ((rv = walk_next(&w)) == 1 && names->n <= OBJECTS_MAX) {
		if (names->v == NULL)
			names->date = w.date;
		names->v = xreallocarray(
		    names->v, names->n + w.page.n + 1, sizeof(*names->v));
		for (size_t i = 0; i < w.page.n; i++)
			add(names, &w.page.v[i]);
	}
	listing_free(&w.page);
	return (rv == 1 ? trouble("%s has too many objects", folder) : rv);
}
