/* Requests about volumes, and about their files. */

#include <stdlib.h>
#include <string.h>

#include "base/record.h"
#include "base/units.h"
#include "base/util.h"
#include "proto/ctl.h"
#include "guest.h"
#include "keys.h"
#include "relay.h"
#include "route.h"
#include "sandboxes.h"
#include "volumes.h"

static int
is_clean(const char *path)
{
	return (*path == '/' && strstr(path, "//") == NULL &&
	    path[strlen(path) - 1] != '/' && strchr(path, ':') == NULL);
}

int
volumes_add_mounts(struct exchange *x, struct buf *args)
{
	const char *name, *path;
	json_t *mount;
	char *spec;
	size_t i;

	json_array_foreach(
	    json_object_get(x->request, "volumeMounts"), i, mount) {
		if (route_check(x, mount, "name:s path:s readOnly:b") == -1)
			return (-1);
		name = record_text(mount, "name");
		path = record_text(mount, "path");
		if (!text_is_name(name) || !is_clean(path)) {
			exchange_fail(x, 400,
			    "each of volumeMounts needs a volume's name, and "
			    "an absolute path with no colon or needless slash");
			return (-1);
		}
		spec = xasprintf("%s:%s%s", name, path,
		    record_flag(mount, "readOnly") ? ":ro" : "");
		attr_add_string(args, A_VOLUME, spec);
		free(spec);
	}
	return (0);
}

json_t *
volumes_mounts_json(const json_t *sandbox)
{
	json_t *mounts = json_array(), *volume;
	size_t i;

	json_array_foreach(json_object_get(sandbox, "volumes"), i, volume)
		json_array_append_new(mounts,
		    json_pack("{ss ss}", "name", record_text(volume, "name"),
			"path", record_text(volume, "path")));
	return (mounts);
}

static json_t *
listed_json(const json_t *volume)
{
	return (json_pack("{ss ss sI}", "volumeID", record_text(volume, "id"),
	    "name", record_text(volume, "name"), "sizeMB",
	    (json_int_t)(record_number(volume, "size") / MIB)));
}

static void
reply_with_token(struct exchange *x, unsigned int status, const json_t *volume)
{
	json_t *value = listed_json(volume);
	char token[TOKEN_SIZE];

	keys_volume_token(token, x->client, record_text(volume, "id"));
	json_object_set_new(value, "token", json_string(token));
	exchange_reply(x, status, value);
}

static void
on_created(struct exchange *x, json_t *volume)
{
	reply_with_token(x, 201, volume);
}

static void
create(struct exchange *x)
{
	const char *name = route_text(x->request, "name");
	struct buf args = { 0 };

	if (name == NULL) {
		exchange_fail(x, 400, "name is missing");
		return;
	}
	attr_add_string(&args, A_TARGET, name);
	route_add_number(x->request, "sizeMB", &args, A_DISK_SIZE, MIB);
	engine_ask(x, CTL_VOLUME_CREATE, &args, on_created);
}

static void
on_listed(struct exchange *x, json_t *all)
{
	json_t *list = json_array(), *volume;
	size_t i;

	json_array_foreach(all, i, volume)
		json_array_append_new(list, listed_json(volume));
	exchange_reply(x, 200, list);
}

static void
list(struct exchange *x)
{
	engine_ask(x, CTL_VOLUMES, &(struct buf){ 0 }, on_listed);
}

/* The engine would take a prefix too, which no program means. */
static void
on_candidates(struct exchange *x, json_t *all)
{
	struct buf args = { 0 };
	json_t *volume = NULL;
	size_t i;

	json_array_foreach(all, i, volume)
		if (record_is(volume, "id", x->subject))
			break;
	if (i == json_array_size(all))
		exchange_fail(x, 404, "no such volume: %.64s", x->subject);
	else if (strcmp(x->method, "GET") == 0)
		reply_with_token(x, 200, volume);
	else {
		attr_add_string(&args, A_TARGET, x->subject);
		engine_ask(x, CTL_VOLUME_REMOVE, &args, sandbox_reply_nothing);
	}
}

static void
show_or_remove(struct exchange *x)
{
	engine_ask(x, CTL_VOLUMES, &(struct buf){ 0 }, on_candidates);
}

/* Returns -1 with the exchange failed. */
static int
add_params(struct exchange *x, struct buf *args)
{
	static const struct {
		const char *name;
		uint32_t key;
	} numbers[] = { { "uid", A_UID }, { "gid", A_GID }, { "mode", A_MODE },
		{ "depth", A_DEPTH } };
	const char *text;
	uint64_t n;

	for (size_t i = 0; i < nitems(numbers); i++) {
		route_add_number(
		    x->request, numbers[i].name, args, numbers[i].key, 1);
		if ((text = route_text(x->params, numbers[i].name)) == NULL)
			continue;
		if (units_parse_number(text, 0, UINT32_MAX, &n) == -1) {
			exchange_fail(
			    x, 400, "%s must be a number", numbers[i].name);
			return (-1);
		}
		attr_add_number(args, numbers[i].key, n);
	}
	return (route_add_force(x, args));
}

static void
call(struct exchange *x, const char *method, enum job_kind kind)
{
	const char *path = route_text(x->params, "path");
	struct buf args = { 0 };

	if (path == NULL)
		exchange_fail(x, 400, "path is missing");
	else if (add_params(x, &args) == 0) {
		attr_add_string(&args, A_TARGET, x->subject);
		attr_add_string(&args, A_METHOD, method);
		attr_add_string(&args, A_PATH, path);
		relay_open(x, CTL_VOLUME_FILES, &args,
		    &(struct job_start){ kind },
		    x->route->flags & ROUTE_RAW ? guest_raw_input : NULL);
	}
	buf_free(&args);
}

static void
on_committed(struct exchange *x, json_t *answer UNUSED)
{
	if (strcmp(x->method, "DELETE") == 0)
		exchange_reply(x, 204, NULL);
	else
		relay_reply_held(
		    x, strcmp(x->method, "PATCH") == 0 ? 200 : 201);
}

static void
commit(struct exchange *x)
{
	struct buf args = { 0 };

	attr_add_string(&args, A_TARGET, x->subject);
	engine_ask(x, CTL_VOLUME_COMMIT, &args, on_committed);
}

/* A change is answered only once it would outlast a power cut. */
static void
change(struct exchange *x, const char *method)
{
	call(x, method, JOB_VOLUME_ENTRY);
	relay_hold(x, commit);
}

static void
list_folder(struct exchange *x)
{
	call(x, "list", JOB_VOLUME_ENTRIES);
}

static void
stat_path(struct exchange *x)
{
	call(x, "stat", JOB_VOLUME_ENTRY);
}

static void
read_file(struct exchange *x)
{
	call(x, "read", JOB_DOWNLOAD);
}

static void
make_folder(struct exchange *x)
{
	change(x, "mkdir");
}

static void
write_file(struct exchange *x)
{
	change(x, "write");
}

static void
change_access(struct exchange *x)
{
	change(x, "change");
}

static void
remove_path(struct exchange *x)
{
	change(x, "remove");
}

#define OF_VOLUME ROUTE_VOLUME, DIALECT_REST
#define MAKING	  "path:s uid:s gid:s mode:s force:s"

const struct route volume_routes[] = {
	{ "POST", "/volumes", create, 0, DIALECT_REST, "name:s sizeMB:n" },
	{ "GET", "/volumes", list, 0, DIALECT_REST },
	{ "GET", "/volumes/*", show_or_remove, 0, DIALECT_REST },
	{ "DELETE", "/volumes/*", show_or_remove, 0, DIALECT_REST },
	{ "GET", "/volumecontent/*/dir", list_folder, OF_VOLUME, NULL,
	    "path:s depth:s" },
	{ "POST", "/volumecontent/*/dir", make_folder, OF_VOLUME, NULL,
	    MAKING },
	{ "GET", "/volumecontent/*/file", read_file, ROUTE_VOLUME,
	    DIALECT_BYTES, NULL, "path:s" },
	{ "PUT", "/volumecontent/*/file", write_file, ROUTE_RAW | OF_VOLUME,
	    NULL, MAKING },
	{ "GET", "/volumecontent/*/path", stat_path, OF_VOLUME, NULL,
	    "path:s" },
	{ "PATCH", "/volumecontent/*/path", change_access, OF_VOLUME,
	    "uid:n gid:n mode:n", "path:s" },
	{ "DELETE", "/volumecontent/*/path", remove_path, OF_VOLUME, NULL,
	    "path:s" },
	{ 0 },
};
