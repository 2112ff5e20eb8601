#ifndef PLAN_H
#define PLAN_H

/* Deciding which chunk each page of a snapshot is to be found in. */

#include "pages.h"

struct place {
	struct page page;
	uint32_t chunk; /* NOWHERE until decided, and for a repeated page */
	uint16_t slot, file;
};

struct plan {
	struct manifest manifest; /* but for its claim and record */
	struct place *places;	  /* in order of file and page */
	size_t nplaces;
	size_t reused; /* so many chunks, the first, are in the store already */
	size_t *starts; /* for each of the rest, its first among the places */

	uint32_t *table; /* by hash, 1 + the first place that has it */
	size_t mask, repacked;
};

/* Add files in order, using up their pages, and then begin.  Free it anyway. */
int plan_add(struct plan *plan, enum cargo file, struct pages pages);
void plan_begin(struct plan *plan);

/* The store has this chunk, of pages with these hashes. */
void plan_offer(
    struct plan *plan, const struct chunk *chunk, const struct hash *hashes);

/* Make new chunks of the rest. */
void plan_finish(struct plan *plan);
void plan_free(struct plan *plan);

#endif
