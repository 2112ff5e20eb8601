/*
 * Fetching snapshots from the store, one at a time.  The fetcher authenticates
 * each record, but the record's pin numbers are another node's and are
 * replaced.
 */

#include <bsd/string.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "core/value.h"
#include "snapshot/folder.h"
#include "store/courier.h"
#include "store/fetch.h"
#include "store/upload.h"

struct fetch {
	TAILQ_ENTRY(fetch) entry;
	struct snapshot *snapshot;
	struct error *error;
	snapshot_fn *fn;
	void *arg;
};

static TAILQ_HEAD(, fetch) fetches = TAILQ_HEAD_INITIALIZER(fetches);
static struct snapshot *fetching;
static struct event *timer;

int
fetch_is_id(const char *word)
{
	char id[ID_SIZE];

	snprintf(id, sizeof(id), ID_FORMAT, id_number(word));
	return (strcmp(word, id) == 0);
}

static void
finish(const struct error *error)
{
	struct snapshot *s = fetching;
	struct fetch *f;

	TAILQ_FOREACH(f, &fetches, entry)
		if (error != NULL && f->snapshot == s)
			error_keep(&f->error,
			    error_wrap(error, "cannot fetch snapshot %s",
				snapshot_title(s)));
	if (error != NULL) {
		snapshot_set_absent(s);
		folder_sweep_pins();
		upload_check(s);
	}
	fetching = NULL;
	loop_add(timer, 0);
}

static void
on_received(const struct error *error, const struct msg *reply UNUSED)
{
	if (error == NULL) {
		fetching->absent = 0;
		layer_measure(fetching->layer);
	}
	finish(error != NULL ? error : snapshot_publish(fetching));
}

static int
has_pin(uint64_t number)
{
	char path[64];

	snprintf(path, sizeof(path), "/pins/" PIN_FORMAT, number);
	return (access(path, R_OK) == 0);
}

static void
start_job(enum courier_msg type, courier_fn *fn)
{
	struct courier_job job = { 0 };

	strlcpy(job.id, fetching->id, sizeof(job.id));
	courier_start(FETCHER, type, &job, NULL, fn);
}

static const struct error *
receive(struct snapshot *s, struct courier_found *found)
{
	static const char *const folders[] = { ".", "..", "../../pins" };
	uint64_t *pin;

	for (enum cargo i = CARGO_IMAGE; i < CARGO_FILES; i++) {
		if (!has_pin(found->pins[i]))
			found->pins[i] = 0;
		if ((pin = courier_pin(&s->machine, i)) != NULL)
			*pin = found->pins[i] ? found->pins[i] : token_make();
	}
	snapshot_take_raw(s, folder_is_free(s->id) ? s->id : NULL);
	if (courier_give_files(
		FETCHER, s, O_WRONLY | O_CREAT | O_EXCL, found) == -1)
		return (error_new(ERROR_FAILED, "%s", strerror(errno)));
	for (size_t i = 0; i < nitems(folders); i++)
		fetcher_give(COURIER_FOLDER,
		    layer_open(s->layer, folders[i], O_RDONLY), 0);
	start_job(COURIER_RECEIVE, on_received);
	return (NULL);
}

static int
read_record(struct snapshot *s, const char *data, size_t len)
{
	struct attrs list;
	json_t *record;
	int rv;

	if (attrs_parse(&list, data, len) == -1 ||
	    attrs_string(&list, A_TEXT) == NULL)
		return (-1);
	record = json_loads(attrs_string(&list, A_TEXT), 0, NULL);
	if ((rv = snapshot_read_contents(s, record)) == 0 && !s->published)
		rv = snapshot_read_lineage(s, record);
	json_decref(record);
	env_merge(&s->env, &list);
	for (size_t i = 0; i < s->machine.nvolumes; i++)
		if (!json_is_string(json_array_get(s->mounts, i)))
			rv = -1;
	return (json_array_size(s->mounts) == s->machine.nvolumes ? rv : -1);
}

static void
on_described(const struct error *error, const struct msg *reply)
{
	struct courier_found found;

	if (error == NULL &&
	    (reply->len < sizeof(found) ||
		read_record(fetching, (const char *)reply->data + sizeof(found),
		    reply->len - sizeof(found)) == -1))
		error = error_new(ERROR_DAMAGED,
		    "its record is invalid, or of a later spaced");
	if (error == NULL && fetching->kind == SNAPSHOT_TEMPLATE) {
		fetching->kind = SNAPSHOT_TEMPORARY;
		error = error_new(ERROR_INVALID, "it is a template's");
	}
	if (error == NULL)
		error = receive(
		    fetching, memcpy(&found, reply->data, sizeof(found)));
	if (error != NULL)
		finish(error);
}

/* Offer the fetcher the local pins.  A pin that fails to open is fetched. */
static void
offer_pins(void)
{
	struct dirent *e;
	DIR *dir;

	if ((dir = opendir("/pins")) == NULL)
		return;
	while ((e = readdir(dir)) != NULL)
		if (id_number(e->d_name) != 0)
			fetcher_give(COURIER_PIN,
			    openat(dirfd(dir), e->d_name, O_RDONLY | O_CLOEXEC),
			    id_number(e->d_name));
	closedir(dir);
}

static void
begin(struct fetch *f)
{
	const struct error *error;

	fetching = f->snapshot;
	if (!store_is_configured())
		finish(error_new(ERROR_FAILED, "the cluster has no store"));
	else if ((error = store_observer->lacks_disk()) != NULL)
		finish(error);
	else {
		offer_pins();
		start_job(COURIER_DESCRIBE, on_described);
	}
}

static void
schedule(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	struct fetch *f, *next;

	TAILQ_FOREACH_SAFE(f, &fetches, entry, next) {
		if (f->snapshot->absent && f->error == NULL)
			continue;
		TAILQ_REMOVE(&fetches, f, entry);
		f->fn(f->arg, f->error == NULL ? f->snapshot : NULL, f->error);
		snapshot_release(f->snapshot);
		free(f->error);
		free(f);
	}
	if (fetching == NULL && (f = TAILQ_FIRST(&fetches)) != NULL &&
	    f->snapshot->absent && f->error == NULL)
		begin(f);
}

void
fetch_snapshot(const char *id, snapshot_fn *fn, void *arg)
{
	struct fetch *f = xcalloc(1, sizeof(*f));

	*f =
	    (struct fetch){ .snapshot = snapshot_elsewhere(id), .fn = fn, arg };
	if (!fetch_is_id(id))
		error_keep(&f->error,
		    error_new(
			ERROR_INVALID, "that is not the id of a snapshot"));
	TAILQ_INSERT_TAIL(&fetches, f, entry);
	if (timer == NULL)
		timer = loop_timer(schedule, NULL);
	loop_add(timer, 0);
}

json_t *
fetch_describe(const struct snapshot *s)
{
	static const char *const keys[] = { "format", "kind", "name", "client",
		"sandbox", "parent", "template", "created", "size", "cpus",
		"memory", "disk", "disk_only", "no_writes" };
	json_t *record = snapshot_record(s);
	json_t *described = json_pack("{ss}", "id", s->id);

	for (size_t i = 0; i < nitems(keys); i++)
		json_object_set(
		    described, keys[i], json_object_get(record, keys[i]));
	if (s->damaged)
		json_object_set(described, "damaged", json_true());
	json_decref(record);
	return (described);
}

struct snapshot *
fetch_inherit(json_t *described)
{
	const char *id = record_text(described, "id");
	struct snapshot *s;
	int was_listed;

	if (!fetch_is_id(id))
		return (NULL);
	upload_disown(id);
	s = snapshot_elsewhere(id);
	if ((s->machine.cpus == 0 &&
		snapshot_read_contents(s, described) == -1) ||
	    snapshot_read_lineage(s, described) == -1) {
		snapshot_release(s);
		return (NULL);
	}
	record_copy(s->name, sizeof(s->name), described, "name");
	was_listed = s->listed;
	s->listed = s->stored = s->sent = 1;
	s->damaged = record_flag(described, "damaged");
	upload_check(s);
	snapshot_sort(s);
	if (snapshot_publish(s) != NULL && !was_listed) {
		s->listed = 0;
		snapshot_release(s);
		return (NULL);
	}
	if (was_listed)
		snapshot_release(s);
	return (s);
}
