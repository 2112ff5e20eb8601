#ifndef FAKES_STORE_H
#define FAKES_STORE_H

/*
 * A store in memory, in place of s3.c.  It lets a test break any call, and act
 * as another node between any two.
 */

#include <time.h>

#include "base/buf.h"

struct object {
	char name[128];
	struct buf bytes;
	time_t modified;
};

extern struct object objects[256]; /* sorted */
extern size_t nobjects, bytes_put, chunks_read;

/* A test sets these. */
extern size_t page_size; /* of a listing */
extern time_t now;
extern int calls_left;	   /* until the store is down, or -1 */
extern int calls_to_other; /* until other_node() acts, or -1 */
extern void (*other_node)(void);
extern const char *unlisted[2]; /* listings omit the names that have these */
extern int is_full;

/* The index of the first object whose name does not sort before this one. */
size_t seek(const char *name);

/* Whether object i lies in that folder; and how many objects do. */
int is_in(size_t i, const char *folder);
size_t count(const char *folder);

#endif
