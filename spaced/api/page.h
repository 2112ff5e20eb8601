#ifndef PAGE_H
#define PAGE_H

/* Lists, a page at a time. */

#include "exchange.h"

#define PAGE_PARAMS "order:s limit:s nextToken:s"

typedef json_t *render_fn(const struct exchange *x, json_t *item);

/*
 * Answer with the page that the query asks for, or with all on a route that
 * has no pages.  items is used up; each has the engine's "created" and "id".
 */
void page_reply(struct exchange *x, json_t *items, render_fn *render);

#endif
