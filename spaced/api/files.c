/* Requests about a guest's files: /files and filesystem.Filesystem. */

#include <bsd/string.h>
#include <ctype.h>
#include <stdlib.h>

#include "base/record.h"
#include "base/units.h"
#include "base/util.h"
#include "ipc/attr.h"
#include "proto/ctl.h"
#include "form.h"
#include "guest.h"
#include "relay.h"
#include "route.h"

#define DEFAULT_USER "-"
#define METADATA     "X-Metadata-"

int
guest_add_user(struct exchange *x, struct buf *args)
{
	const char *field = exchange_field(x, "Authorization");
	const char *user = route_text(x->params, "username");
	char *named = NULL;

	/* A signature covers only the query's. */
	if (!(x->route->flags & ROUTE_SIGNED) && field != NULL &&
	    (user = named = form_parse_user(field)) == NULL) {
		exchange_fail(
		    x, 401, "Authorization must be Basic, with a user");
		return (-1);
	}
	attr_add_string(
	    args, A_USER, user != NULL && *user != '\0' ? user : DEFAULT_USER);
	free(named);
	return (0);
}

int
guest_raw_input(struct exchange *x, struct buf *out)
{
	buf_add(out, x->body.data, x->body.len);
	buf_drop(&x->body, x->body.len);
	return (x->body_ended);
}

/* No path at all is the user's home.  This uses up args. */
static void
open_files(struct exchange *x, const char *method, const char *path,
    struct buf *args, const struct job_start *job)
{
	attr_add_string(args, A_METHOD, method);
	if (path != NULL)
		attr_add_string(args, A_PATH, path);
	if (guest_add_user(x, args) == 0)
		relay_open(x, CTL_FILES, args, job,
		    job->kind == JOB_UPLOAD ? guest_raw_input : NULL);
	buf_free(args);
}

static void
call(struct exchange *x, const char *method, struct buf *args,
    enum job_kind kind)
{
	open_files(x, method, route_text(x->request, "path"), args,
	    &(struct job_start){ kind });
}

static void
stat_path(struct exchange *x)
{
	call(x, "stat", &(struct buf){ 0 }, JOB_ENTRY);
}

static void
make_folder(struct exchange *x)
{
	call(x, "mkdir", &(struct buf){ 0 }, JOB_ENTRY);
}

static void
remove_path(struct exchange *x)
{
	if (route_text(x->request, "path") == NULL)
		exchange_fail(x, 400, "path is missing");
	else
		call(x, "remove", &(struct buf){ 0 }, JOB_DONE);
}

static void
list_folder(struct exchange *x)
{
	struct buf args = { 0 };

	attr_add_number(
	    &args, A_DEPTH, record_number_or(x->request, "depth", 1));
	call(x, "list", &args, JOB_ENTRIES);
}

static void
move(struct exchange *x)
{
	const char *from = route_text(x->request, "source");
	const char *to = route_text(x->request, "destination");
	struct buf args = { 0 };

	if (from == NULL || to == NULL) {
		exchange_fail(x, 400, "source or destination is missing");
		return;
	}
	attr_add_string(&args, A_TARGET, to);
	open_files(x, "move", from, &args, &(struct job_start){ JOB_ENTRY });
}

/* No mount is refused a watch, so allowNetworkMounts always holds. */
static void
watch(struct exchange *x)
{
	int streams = x->dialect == DIALECT_STREAM;
	struct buf args = { 0 };

	attr_add_number(&args, A_ALL, record_flag(x->request, "recursive"));
	attr_add_number(
	    &args, A_DESCRIBE, record_flag(x->request, "includeEntry"));
	call(x, streams ? "watch" : "watcher", &args,
	    streams ? JOB_WATCH : JOB_WATCHER);
}

static void
call_watcher(struct exchange *x, enum job_kind kind)
{
	const char *text = route_text(x->request, "watcherId");
	struct buf args = { 0 };
	uint64_t id;

	if (text == NULL ||
	    units_parse_number(text, 0, UINT64_MAX, &id) == -1) {
		exchange_fail(x, 404, "no such watcher");
		return;
	}
	attr_add_number(&args, A_INDEX, id);
	attr_add_number(&args, A_DETACH, kind == JOB_DONE);
	relay_open(x, CTL_WATCHER, &args, &(struct job_start){ kind }, NULL);
}

static void
get_changes(struct exchange *x)
{
	call_watcher(x, JOB_CHANGES);
}

static void
remove_watcher(struct exchange *x)
{
	call_watcher(x, JOB_DONE);
}

static void
download(struct exchange *x)
{
	open_files(x, "read", route_text(x->params, "path"), &(struct buf){ 0 },
	    &(struct job_start){ JOB_DOWNLOAD });
}

static void
add_metadata(const struct exchange *x, struct buf *args)
{
	struct fields fields = fields_of(&x->fields);
	char *label;

	FIELDS_FOREACH(f, &fields) {
		if (strncasecmp(f.name, METADATA, strlen(METADATA)) != 0)
			continue;
		label = xasprintf("%s=%s", f.name + strlen(METADATA), f.value);
		for (char *s = label; *s != '='; s++)
			*s = tolower((unsigned char)*s);
		attr_add_string(args, A_LABEL, label);
		free(label);
	}
}

static void
upload(struct exchange *x)
{
	const char *type = exchange_field(x, "Content-Type");
	const char *encoding = route_encoding(x);
	const char *path = route_text(x->params, "path");
	struct job_start job = { JOB_UPLOAD, .gzip = encoding != NULL };
	struct buf args = { 0 };

	if (encoding != NULL && strcasecmp(encoding, "gzip") != 0)
		exchange_fail(x, 415, "the only Content-Encoding is gzip");
	else if (form_is_type(type, "multipart/form-data") ?
		form_parse_boundary(type, job.boundary, JOB_BOUNDARY_MAX) ==
		    -1 :
		!form_is_type(type, "application/octet-stream") || path == NULL)
		exchange_fail(x, 400,
		    "send multipart/form-data, or application/octet-stream "
		    "with a path");
	else {
		/* One that is too long is refused with the rest of args. */
		strlcpy(job.path, path != NULL ? path : "", sizeof(job.path));
		add_metadata(x, &args);
		open_files(x, "write", path, &args, &job);
	}
}

/* The SDKs send a build's files so, with no type. */
static void
put_file(struct exchange *x)
{
	const char *path = route_text(x->params, "path");
	struct job_start job = { JOB_UPLOAD };

	if (path == NULL || route_encoding(x) != NULL) {
		exchange_fail(x, 400, "send the file as it is, with a path");
		return;
	}
	strlcpy(job.path, path, sizeof(job.path));
	open_files(x, "write", path, &(struct buf){ 0 }, &job);
}

#define RPC(name) "POST", "/filesystem.Filesystem/" name
#define UNARY	  ROUTE_GUEST, DIALECT_UNARY
#define WATCHING  "path:s recursive:b includeEntry:b allowNetworkMounts:b"
#define LOCATING  "path:s username:s signature:s signature_expiration:s"

const struct route file_routes[] = {
	{ "GET", "/files", download, ROUTE_GUEST | ROUTE_SIGNED, DIALECT_BYTES,
	    NULL, LOCATING },
	{ "POST", "/files", upload, ROUTE_GUEST | ROUTE_SIGNED | ROUTE_RAW,
	    DIALECT_REST, NULL, LOCATING },
	{ "PUT", "/files", put_file, ROUTE_GUEST | ROUTE_SIGNED | ROUTE_RAW,
	    DIALECT_REST, NULL, LOCATING },
	{ RPC("Stat"), stat_path, UNARY, "path:s" },
	{ RPC("MakeDir"), make_folder, UNARY, "path:s" },
	{ RPC("Move"), move, UNARY, "source:s destination:s" },
	{ RPC("ListDir"), list_folder, UNARY, "path:s depth:n" },
	{ RPC("Remove"), remove_path, UNARY, "path:s" },
	{ RPC("WatchDir"), watch, ROUTE_GUEST, DIALECT_STREAM, WATCHING },
	{ RPC("CreateWatcher"), watch, UNARY, WATCHING },
	{ RPC("GetWatcherEvents"), get_changes, UNARY, "watcherId:s" },
	{ RPC("RemoveWatcher"), remove_watcher, UNARY, "watcherId:s" },
	{ 0 },
};
