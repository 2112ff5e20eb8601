/* Giving a snapshot its layer. */

#include <bsd/string.h>
#include <errno.h>

#include "snapshot/folder.h"

uint64_t
snapshot_part_size(const struct machine *m, enum part part)
{
	return ((const uint64_t[PARTS]){ m->disk, m->memory, STATE_MAX }[part]);
}

struct layer *
snapshot_new_layer(const struct snapshot *s, const char *id, struct layer *base)
{
	struct layer *l = layer_new(id, base);

	strlcpy(l->snapshot, s->id, sizeof(l->snapshot));
	strlcpy(l->client, s->client, sizeof(l->client));
	l->is_of_template = s->kind == SNAPSHOT_TEMPLATE;
	return (l);
}

static struct layer *
take_raw(struct snapshot *s, const char *id, struct layer *base)
{
	struct layer *l = s->layer = snapshot_new_layer(s, id, base);

	l->memory = s->is_disk_only ? MEMORY_NONE : MEMORY_WHOLE;
	for (enum part part = 0; part < layer_parts(l); part++) {
		l->is_raw[part] = 1;
		l->lengths[part] = snapshot_part_size(&s->machine, part);
	}
	return (l);
}

void
snapshot_take_raw(struct snapshot *s, const char *id)
{
	take_raw(s, id, NULL);
}

/* Its layer is recorded when it is first used, or its own record next written.
 */
void
snapshot_take_format_1(struct snapshot *s)
{
	struct layer *l;

	if ((s->layer = layer_use(layer_find(s->id))) != NULL)
		return;
	l = take_raw(s, s->id, NULL);
	l->has_folder = 1;
	l->has_sums = !s->is_disk_only;
	l->size = s->size;
}

/* The layer has a record already if a crash came before the snapshot's. */
const struct error *
snapshot_keep_disk(struct snapshot *s, struct layer *base)
{
	struct layer *l;
	struct stat st;

	if ((s->layer = layer_use(layer_find(s->id))) != NULL)
		return (NULL);
	l = take_raw(s, s->id, base);
	l->has_marks = base != NULL;
	layer_measure(l);
	if (layer_stat(l, part_name(PART_DISK), &st) == -1)
		return (folder_damage(s, l, PART_DISK, strerror(errno)));
	l->has_folder = 1;
	return (NULL);
}
