#ifndef NAMES_H
#define NAMES_H

/* All that one of the store's folders has, where names are hex. */

#include "seal.h"

struct names {
	struct name {
		struct hash id;
		char is_claimed;
	} * v; /* sorted, and the caller's to free */
	size_t n;
	int64_t date;	 /* the store's, at the first page */
	uint64_t digest; /* of their names and times; 0 for none */
};

int names_list(struct names *names, const char *folder, const char *shape);
struct name *names_find(const struct names *names, const void *id);

/* A short one is filled up with zeros. */
struct hash names_id(const char *hex);

/* Of any two things that begin with a hash. */
int names_compare(const void *a, const void *b);

#endif
