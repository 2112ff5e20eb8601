/* Reading an inspector's word, which a hostile disk may have taken over. */

#include <sys/stat.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "base/util.h"
#include "proto/difference.h"

/* An escaped path can read the same as a real one, so its bytes go with it. */
static void
add_path(json_t *difference, const char *path)
{
	size_t len = strlen(path), size = 4 * len + 1;
	char *text;

	if (json_object_set_new(difference, "path", json_string(path)) == 0)
		return;
	text_escape(text = xcalloc(1, size), size, path, len, 0);
	json_object_set_new(difference, "path", json_string(text));
	for (size_t i = 0; i < len; i++)
		snprintf(text + 2 * i, 3, "%02x", (unsigned char)path[i]);
	json_object_set_new(difference, "path_hex", json_string(text));
	free(text);
}

static json_t *
mode_json(const struct attrs *list, uint32_t key)
{
	return (json_sprintf(
	    "%03o", (unsigned int)attrs_number(list, key, 0) & ALLPERMS));
}

static json_t *
owner_json(const struct attrs *list, uint32_t uid, uint32_t gid)
{
	return (json_sprintf("%u:%u", (unsigned int)attrs_number(list, uid, 0),
	    (unsigned int)attrs_number(list, gid, 0)));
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
	json_t *aspects, *difference;

	if (path == NULL || change >= nitems(changes))
		return (NULL);
	aspects = json_array();
	for (size_t i = 0; i < nitems(names); i++)
		if (attrs_number(list, A_ASPECTS, 0) >> i & 1)
			json_array_append_new(aspects, json_string(names[i]));
	add_path(difference = json_object(), path);
	json_object_update_new(difference,
	    json_pack("{ss ss so so so}", "change", changes[change], "type",
		S_ISREG(mode)	  ? "file" :
		    S_ISDIR(mode) ? "directory" :
		    S_ISLNK(mode) ? "symlink" :
				    "special",
		"aspects", aspects, "mode", mode_json(list, A_MODE), "owner",
		owner_json(list, A_UID, A_GID)));
	if (change == DIFFERENCE_CHANGED)
		json_object_update_new(difference,
		    json_pack("{so so}", "old_mode",
			mode_json(list, A_OLD_MODE), "old_owner",
			owner_json(list, A_OLD_UID, A_OLD_GID)));
	return (difference);
}
