#ifndef PAGES_H
#define PAGES_H

/* Files as their pages' hashes.  Pages of zeros are left out. */

#include "layer/stack.h"
#include "known.h"

#define PAGES_MAX ((size_t)1 << 26) /* of one snapshot, with its pins */

struct page {
	struct hash hash;
	uint32_t number; /* in its file */
};

struct pages {
	struct page *v; /* the caller's to free */
	size_t n;
	uint64_t size;
	struct hash digest; /* of the whole */
};

/* A pin's are remembered, and never equal those of another kind of file. */
int pages_hash(struct pages *pages, int fd, int is_pin);

/*
 * Likewise, of that file of a snapshot when it is a loaded stack.  Its lowest
 * layers, so many as are shared, are those of the known snapshot.
 */
int pages_hash_stack(struct pages *pages, struct stack *stack, enum cargo file,
    size_t shared, struct known *known);
int pages_load_stack(struct stack *stack);
int pages_read_stack(struct stack *stack, uint32_t page, void *data);

/* Read n pages of a file of that size, with zeros for what is past its end. */
int pages_read(int fd, uint64_t size, uint32_t first, size_t n, void *data);

#endif
