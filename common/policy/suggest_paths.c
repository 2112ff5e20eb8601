/* Few patterns for many paths.  The paths are a guest's. */

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "policy/suggest.h"

#define FEW	  8   /* so many are simply listed */
#define TOO_MANY  256 /* past this, the whole host is allowed */
#define CROWD	  4   /* paths in a folder, for a pattern to stand for them */
#define DEPTH_MAX 16

static int
compare(const void *a, const void *b)
{
	return (strcmp(*(char *const *)a, *(char *const *)b));
}

/* The length of the path's first so many folders, with the slash; or 0. */
static size_t
folder_len(const char *path, size_t depth)
{
	const char *p = path;

	while (depth-- > 0 && p != NULL)
		p = strchr(p + 1, '/');
	return (p != NULL ? (size_t)(p - path) + 1 : 0);
}

/* Put a pattern in place of each crowded folder.  The order stays sorted. */
static size_t
fold(char **v, size_t n, size_t depth)
{
	size_t kept = 0, end, len;
	char *pattern;

	for (size_t i = 0; i < n; i = end) {
		len = folder_len(v[i], depth);
		for (end = i + 1;
		     len > 0 && end < n && strncmp(v[end], v[i], len) == 0;
		     end++)
			continue;
		if (end - i < CROWD) {
			memmove(v + kept, v + i, (end - i) * sizeof(*v));
			kept += end - i;
			continue;
		}
		pattern = xasprintf("%.*s*", (int)len, v[i]);
		while (i < end)
			free(v[i++]);
		v[kept++] = pattern;
	}
	return (kept);
}

/* No folder that is fewer than depth_min deep becomes a pattern. */
static json_t *
patterns_for(json_t *paths, size_t depth_min)
{
	char **v = xcalloc(json_object_size(paths), sizeof(*v));
	json_t *list = json_array(), *value;
	const char *path;
	size_t n = 0;

	json_object_foreach(paths, path, value)
		v[n++] = xstrdup(path);
	qsort(v, n, sizeof(*v), compare);
	for (size_t depth = DEPTH_MAX; depth >= depth_min && n > FEW; depth--)
		n = fold(v, n, depth);
	for (size_t i = 0; i < n; i++) {
		json_array_append_new(list, json_string(v[i]));
		free(v[i]);
	}
	free(v);
	return (list);
}

json_t *
suggest_paths(json_t *paths)
{
	json_t *list = patterns_for(paths, 1);

	if (json_array_size(list) > TOO_MANY) {
		json_array_clear(list);
		json_array_append_new(list, json_string("/*"));
	}
	return (list);
}

/* A pattern for all of refs/heads would take in main, so it is a level down. */
json_t *
suggest_refs(json_t *refs)
{
	return (patterns_for(refs, 3));
}
