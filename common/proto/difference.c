/* Reading an inspector's word, which a hostile disk may have taken over. */

#include <sys/stat.h>

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "base/util.h"
#include "proto/difference.h"

static json_t *
path_json(const char *path)
{
	size_t size = 4 * strlen(path) + 1;
	json_t *value = json_string(path);
	char *escaped;

	if (value != NULL)
		return (value);
	text_escape(escaped = xcalloc(1, size), size, path, strlen(path), 0);
	value = json_string(escaped);
	free(escaped);
	return (value);
}

json_t *
difference_json(const struct attrs *list)
{
	static const char *const changes[] = { "added", "changed", "removed" };
	static const char *const names[] = { "type", "contents", "mode",
		"owner", "attributes" };
	uint64_t change = attrs_number(list, A_STATUS, UINT64_MAX);
	const char *path = attrs_string(list, A_PATH);
	mode_t mode = attrs_number(list, A_MODE, 0);
	json_t *aspects;

	if (path == NULL || change >= nitems(changes))
		return (NULL);
	aspects = json_array();
	for (size_t i = 0; i < nitems(names); i++)
		if (attrs_number(list, A_ASPECTS, 0) >> i & 1)
			json_array_append_new(aspects, json_string(names[i]));
	return (json_pack("{so ss ss so}", "path", path_json(path), "change",
	    changes[change], "type",
	    S_ISREG(mode)     ? "file" :
		S_ISDIR(mode) ? "directory" :
		S_ISLNK(mode) ? "symlink" :
				"special",
	    "aspects", aspects));
}
