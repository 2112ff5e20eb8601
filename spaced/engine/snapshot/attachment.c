/* Snapshots' attachments, and their contents. */

#include <bsd/string.h>
#include <string.h>

#include "core/value.h"
#include "snapshot/attachment.h"

static int
is_well_formed(const json_t *a)
{
	uint64_t size = record_number(a, "size");

	return (size > 0 && size <= MACHINE_SIZE_MAX &&
	    *record_text(a, "path") == '/');
}

int
attachments_index(const json_t *list, const char *path)
{
	const json_t *a;
	size_t i;

	json_array_foreach(list, i, a)
		if (record_is(a, "path", path))
			return (i);
	return (-1);
}

int
attachments_set(struct snapshot *s, json_t *list)
{
	struct machine *m = &s->machine;
	json_t *a;
	size_t i;

	if (json_array_size(list) > VOLUMES_MAX - m->nvolumes)
		return (-1);
	json_array_foreach(list, i, a) {
		if (!is_well_formed(a))
			return (-1);
		m->attached[i] = record_number(a, "size");
	}
	m->nattached = json_array_size(list);
	json_decref(s->attachments);
	s->attachments = m->nattached > 0 ? json_incref(list) : NULL;
	return (0);
}

void
attachments_copy(struct snapshot *to, const struct snapshot *from)
{
	attachments_set(to, from->attachments);
	for (size_t i = 0; i < to->machine.nattached; i++)
		snapshot_replace(&to->contents[i], from->contents[i]);
}

struct snapshot *
attachment_renew(struct snapshot *s, size_t i)
{
	struct snapshot *contents = snapshot_new_volume(s->machine.attached[i]);

	strlcpy(contents->client, s->client, sizeof(contents->client));
	snapshot_release(s->contents[i]);
	return (s->contents[i] = contents);
}

struct layer *
attachment_base(const struct snapshot *s, size_t i)
{
	return (s->contents[i] != NULL ? s->contents[i]->layer : NULL);
}

const struct error *
attachment_damage(
    const struct snapshot *s, size_t i, const struct layer *l, const char *how)
{
	return (error_new(ERROR_DAMAGED, "volume %s is damaged: %s%s%s%s",
	    record_text(json_array_get(s->attachments, i), "name"),
	    l != NULL ? "layer " : "", l != NULL ? l->id : "",
	    l != NULL ? ": " : "", how));
}

const struct error *
attachments_publish(const struct snapshot *s)
{
	const struct error *error = NULL;

	for (size_t i = 0; i < s->machine.nattached && error == NULL; i++)
		if (s->contents[i] != NULL && !s->contents[i]->published)
			error = snapshot_publish(s->contents[i]);
	return (error);
}

void
attachments_write(const struct snapshot *s, json_t *record)
{
	json_t *ids;

	if (s->attachments == NULL)
		return;
	json_object_set(record, "attachments", s->attachments);
	json_object_set_new(record, "contents", ids = json_array());
	for (size_t i = 0; i < s->machine.nattached; i++)
		json_array_append_new(
		    ids, json_text(s->contents[i] ? s->contents[i]->id : NULL));
}

int
attachments_read(struct snapshot *s, json_t *record)
{
	json_t *ids = json_object_get(record, "contents");
	const char *id;

	if (attachments_set(s, json_object_get(record, "attachments")) == -1 ||
	    json_array_size(ids) != s->machine.nattached)
		return (-1);
	for (size_t i = 0; i < s->machine.nattached; i++)
		if ((id = json_string_value(json_array_get(ids, i))) != NULL)
			s->contents[i] = snapshot_load_volume(
			    id, s->machine.attached[i]);
	return (0);
}

json_t *
attachments_json(const json_t *attachments, const char *sandbox)
{
	json_t *list = json_array();
	const json_t *a;
	size_t i;

	json_array_foreach(attachments, i, a)
		json_array_append_new(list,
		    json_pack("{ss ss sb sb}", "name", record_text(a, "name"),
			"path", record_text(a, "path"), "read_only",
			record_flag(a, "read_only"), "copy",
			!record_flag(a, "read_only") &&
			    !record_is(a, "writer", sandbox)));
	return (list);
}
