/* Paging by the last item's place, so that others may come and go meanwhile. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/units.h"
#include "base/util.h"
#include "page.h"
#include "route.h"

#define PAGE_MAX 100

struct row {
	char place[TIME_SIZE + NAME_SIZE];
	json_t *item;
};

static int
compare(const void *a, const void *b)
{
	return (strcmp(
	    ((const struct row *)a)->place, ((const struct row *)b)->place));
}

static json_t *
fill(struct exchange *x, json_t *items, render_fn *render, int rising,
    size_t limit)
{
	const char *after = route_text(x->params, "nextToken");
	size_t n = json_array_size(items), i;
	struct row *rows = xcalloc(n + 1, sizeof(*rows)), *row, *last = rows;
	json_t *page = json_array(), *item;

	json_array_foreach(items, i, item) {
		rows[i].item = item;
		snprintf(rows[i].place, sizeof(rows[i].place), "%s%s",
		    route_text(item, "created"), route_text(item, "id"));
	}
	qsort(rows, n, sizeof(*rows), compare);
	for (i = 0; i < n && x->next_token == NULL; i++) {
		row = &rows[rising ? i : n - 1 - i];
		if (after != NULL &&
		    (rising ? strcmp(row->place, after) :
			      strcmp(after, row->place)) <= 0)
			continue;
		if (json_array_size(page) == limit)
			x->next_token = xstrdup(last->place);
		else
			json_array_append_new(page, render(x, row->item));
		last = row;
	}
	free(rows);
	return (page);
}

void
page_reply(struct exchange *x, json_t *items, render_fn *render)
{
	const char *order = route_text(x->params, "order");
	const char *size = route_text(x->params, "limit");
	int rising = order != NULL && strcmp(order, "asc") == 0;
	uint64_t limit = strstr(x->route->params, PAGE_PARAMS) != NULL ?
	    PAGE_MAX :
	    SIZE_MAX;

	if (size != NULL && units_parse_number(size, 1, PAGE_MAX, &limit) == -1)
		exchange_fail(x, 400, "limit must be from 1 to %d", PAGE_MAX);
	else if (order != NULL && !rising && strcmp(order, "desc") != 0)
		exchange_fail(x, 400, "order must be asc or desc");
	else
		exchange_reply(x, 200, fill(x, items, render, rising, limit));
	json_decref(items);
}
