#ifndef YAMLDOC_H
#define YAMLDOC_H

/*
 * A YAML document as a tree, with aliases and merge keys resolved, and typed
 * access to it.  Nothing here makes a system call, except to allocate.
 *
 * A document keeps its first error, so a caller reads on as if all were well
 * and asks ydoc_error() at the end.  Every getter takes an absent (NULL) or
 * empty node, and answers that or a mistake with the default.
 */

#include <stddef.h>
#include <stdint.h>

#include "base/log.h"

#define YDOC_DEPTH_MAX	32
#define YDOC_ERROR_SIZE 1024

enum ynode_kind { YNODE_EMPTY, YNODE_SCALAR, YNODE_LIST, YNODE_MAP };

struct ynode {
	enum ynode_kind kind;
	int line;	  /* of its key, if it has one */
	const char *key;  /* in a map; otherwise NULL */
	const char *text; /* as written, with no NUL; "" for a list or map */
	const struct ynode *items; /* in the order written */
	size_t nitems;
};

struct ydoc;

/* Always returns a document, which owns all nodes and their strings. */
struct ydoc *ydoc_parse(const char *path, const void *text, size_t len);
void ydoc_free(struct ydoc *doc);
const struct ynode *ydoc_root(const struct ydoc *doc);

/* "path:line: key: reason", safe to print, or NULL. */
const char *ydoc_error(const struct ydoc *doc);
void ydoc_fail(struct ydoc *doc, const struct ynode *node, const char *fmt, ...)
    PRINTF_LIKE(3, 4);

/* The value under key, or NULL if there is none or it is empty. */
const struct ynode *ynode_get(const struct ynode *map, const char *key);

/* How many entries a map has, of at most max. */
size_t ydoc_map(struct ydoc *doc, const struct ynode *node, size_t max);

/* Demand a map of only these keys, ended by NULL.  "x-*" is a prefix. */
void ydoc_keys(
    struct ydoc *doc, const struct ynode *node, const char *const known[]);

/* A list's items, at most max.  Anything else is a list of itself. */
size_t ydoc_list(struct ydoc *doc, const struct ynode *node, size_t max,
    const struct ynode **items);

/* The same, but "a, b" is refused, which would pass for one item. */
size_t ydoc_words(struct ydoc *doc, const struct ynode *node, size_t max,
    const struct ynode **items);

const char *ydoc_string(
    struct ydoc *doc, const struct ynode *node, const char *otherwise);

/* The index of one of words, which end with NULL; by default 0. */
int ydoc_choice(
    struct ydoc *doc, const struct ynode *node, const char *const words[]);

/* As units.h reads them.  Durations are in milliseconds. */
uint64_t ydoc_number(struct ydoc *doc, const struct ynode *node, uint64_t min,
    uint64_t max, uint64_t otherwise);
uint64_t ydoc_size(struct ydoc *doc, const struct ynode *node, uint64_t min,
    uint64_t max, uint64_t otherwise);
uint64_t ydoc_duration(struct ydoc *doc, const struct ynode *node, uint64_t min,
    uint64_t max, uint64_t otherwise);

/* The one of words, which end with NULL, that s is likeliest a slip for. */
const char *ydoc_nearest(const char *s, const char *const words[]);

#endif
