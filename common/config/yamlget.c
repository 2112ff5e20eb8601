/* Typed values from a YAML tree, and words for those that are wrong. */

#include <sys/param.h>

#include <bsd/string.h>
#include <ctype.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "base/units.h"
#include "base/util.h"
#include "config/yamldoc.h"

#define WORD_MAX 64 /* as much as is compared for likeness */

static int
is_empty(const struct ynode *node)
{
	return (node == NULL || node->kind == YNODE_EMPTY);
}

/* How many insertions, deletions, changes and swaps turn a into b. */
static int
distance(const char *a, const char *b)
{
	size_t alen = strnlen(a, WORD_MAX), blen = strnlen(b, WORD_MAX);
	int d[WORD_MAX + 1][WORD_MAX + 1], differs, best;

	for (size_t i = 0; i <= alen; i++)
		for (size_t j = 0; j <= blen; j++) {
			if (i == 0 || j == 0) {
				d[i][j] = i + j;
				continue;
			}
			differs = tolower((unsigned char)a[i - 1]) !=
			    tolower((unsigned char)b[j - 1]);
			best = MIN(d[i - 1][j], d[i][j - 1]) + 1;
			best = MIN(best, d[i - 1][j - 1] + differs);
			if (i > 1 && j > 1 && a[i - 1] == b[j - 2] &&
			    a[i - 2] == b[j - 1])
				best = MIN(best, d[i - 2][j - 2] + 1);
			d[i][j] = best;
		}
	return (d[alen][blen]);
}

const char *
ydoc_nearest(const char *s, const char *const words[])
{
	const char *nearest = NULL;
	int best = INT_MAX, score;

	for (; *words != NULL; words++) {
		if (strchr(*words, '*') != NULL)
			continue;
		/* "mem" is nearer to "memory" than to "env". */
		score = distance(s, *words);
		if (score > 1 && strcasestr(*words, s) == NULL &&
		    strcasestr(s, *words) == NULL)
			score *= 4;
		if (score < best) {
			best = score;
			nearest = *words;
		}
	}
	return (nearest);
}

const struct ynode *
ynode_get(const struct ynode *map, const char *key)
{
	if (map == NULL || map->kind != YNODE_MAP)
		return (NULL);
	for (size_t i = 0; i < map->nitems; i++)
		if (strcmp(map->items[i].key, key) == 0)
			return (
			    is_empty(&map->items[i]) ? NULL : &map->items[i]);
	return (NULL);
}

static size_t
count_items(struct ydoc *doc, const struct ynode *node, size_t max)
{
	if (node->nitems <= max)
		return (node->nitems);
	ydoc_fail(doc, node, "%zu entries are too many; the most is %zu",
	    node->nitems, max);
	return (0);
}

size_t
ydoc_map(struct ydoc *doc, const struct ynode *node, size_t max)
{
	if (is_empty(node))
		return (0);
	if (node->kind == YNODE_SCALAR)
		ydoc_fail(doc, node,
		    "expected \"key: value\" pairs, not \"%.64s\"", node->text);
	else if (node->kind == YNODE_MAP)
		return (count_items(doc, node, max));
	else if (node->nitems > 0)
		ydoc_fail(
		    doc, node, "expected \"key: value\" pairs, not a list");
	return (0);
}

static int
is_known(const char *key, const char *const known[])
{
	size_t len;

	for (; *known != NULL; known++) {
		len = strcspn(*known, "*");
		if (strncmp(key, *known, len) == 0 &&
		    (key[len] == '\0' || (*known)[len] == '*'))
			return (1);
	}
	return (0);
}

void
ydoc_keys(struct ydoc *doc, const struct ynode *node, const char *const known[])
{
	size_t n = ydoc_map(doc, node, SIZE_MAX);
	const struct ynode *entry;

	for (size_t i = 0; i < n && ydoc_error(doc) == NULL; i++) {
		entry = &node->items[i];
		if (!is_known(entry->key, known))
			ydoc_fail(doc, &(struct ynode){ .line = entry->line },
			    "unknown key \"%.64s\"%s%.64s; did you mean "
			    "\"%s\"?",
			    entry->key, node->key != NULL ? " in " : "",
			    node->key != NULL ? node->key : "",
			    ydoc_nearest(entry->key, known));
	}
}

size_t
ydoc_list(struct ydoc *doc, const struct ynode *node, size_t max,
    const struct ynode **items)
{
	*items = node;
	if (is_empty(node))
		return (0);
	if (node->kind != YNODE_LIST)
		return (node->kind == YNODE_SCALAR || node->nitems > 0);
	*items = node->items;
	return (count_items(doc, node, max));
}

size_t
ydoc_words(struct ydoc *doc, const struct ynode *node, size_t max,
    const struct ynode **items)
{
	if (node != NULL && node->kind == YNODE_SCALAR &&
	    strchr(node->text, ',') != NULL)
		ydoc_fail(doc, node,
		    "put a list in brackets, as in [a, b], or one item with a "
		    "comma as [\"a,b\"]");
	return (ydoc_list(doc, node, max, items));
}

const char *
ydoc_string(struct ydoc *doc, const struct ynode *node, const char *otherwise)
{
	if (is_empty(node))
		return (otherwise);
	if (node->kind == YNODE_SCALAR)
		return (node->text);
	ydoc_fail(doc, node, "expected one value, not a %s",
	    node->kind == YNODE_LIST ?
		"list; quote text that begins with \"[\"" :
		"mapping; quote text that holds \": \" or begins with \"{\"");
	return (otherwise);
}

int
ydoc_choice(
    struct ydoc *doc, const struct ynode *node, const char *const words[])
{
	const char *s = ydoc_string(doc, node, words[0]);
	char all[256] = "";

	for (int i = 0; words[i] != NULL; i++) {
		if (strcasecmp(s, words[i]) == 0)
			return (i);
		if (i > 0)
			strlcat(all, words[i + 1] != NULL ? ", " : " or ",
			    sizeof(all));
		strlcat(all, words[i], sizeof(all));
	}
	ydoc_fail(doc, node, "expected %s, not \"%.64s\"", all, s);
	return (0);
}

uint64_t
ydoc_number(struct ydoc *doc, const struct ynode *node, uint64_t min,
    uint64_t max, uint64_t otherwise)
{
	const char *s = ydoc_string(doc, node, NULL);
	uint64_t n;

	if (s == NULL)
		return (otherwise);
	if (units_parse_number(s, min, max, &n) == 0)
		return (n);
	ydoc_fail(doc, node,
	    "expected a whole number from %" PRIu64 " to %" PRIu64
	    ", not \"%.64s\"",
	    min, max, s);
	return (otherwise);
}

struct quantity {
	const char *example;
	int (*parse)(const char *, uint64_t *);
	const char *(*format)(char[UNITS_SIZE], uint64_t);
};

static uint64_t
get_quantity(struct ydoc *doc, const struct ynode *node,
    const struct quantity *q, uint64_t min, uint64_t max, uint64_t otherwise)
{
	const char *s = ydoc_string(doc, node, NULL);
	char low[UNITS_SIZE], high[UNITS_SIZE];
	uint64_t n;

	if (s == NULL)
		return (otherwise);
	if (q->parse(s, &n) == 0 && n >= min && n <= max)
		return (n);
	ydoc_fail(doc, node, "expected %s, from %s to %s, not \"%.64s\"",
	    q->example, q->format(low, min), q->format(high, max), s);
	return (otherwise);
}

uint64_t
ydoc_size(struct ydoc *doc, const struct ynode *node, uint64_t min,
    uint64_t max, uint64_t otherwise)
{
	static const struct quantity size = { "a size such as 512M or 2G",
		units_parse_size, units_format_size };

	return (get_quantity(doc, node, &size, min, max, otherwise));
}

uint64_t
ydoc_duration(struct ydoc *doc, const struct ynode *node, uint64_t min,
    uint64_t max, uint64_t otherwise)
{
	static const struct quantity duration = {
		"a duration such as 30s or 5m", units_parse_duration,
		units_format_duration
	};

	return (get_quantity(doc, node, &duration, min, max, otherwise));
}
