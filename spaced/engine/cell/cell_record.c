/* A cell's record, and finding its drives' layers again from that. */

#include <bsd/string.h>
#include <stdio.h>

#include "base/util.h"
#include "core/value.h"
#include "snapshot/attachment.h"
#include "snapshot/folder.h"
#include "cell/ca.h"
#include "cell/cell.h"

uint64_t
cell_drive_serial(uint64_t serial, unsigned int drive)
{
	return (serial + drive);
}

/*
 * The CA is the one that the guest is to have, since no record is written when
 * it gets that.  So an adopted cell's CA is in doubt until it is sent again.
 */
json_t *
cell_record(const struct cell *cell)
{
	return (json_pack("{so ss sb sb sb sO sb so}", "serial",
	    json_hex(cell->serial), "snapshot", cell->snapshot->id, "cold",
	    cell->mode == CELL_COLD, "fresh", cell->mode == CELL_FRESH,
	    "frozen", cell->frozen, "origin", cell->origin, "drive",
	    cell->has_drive, "ca", json_hex(ca_for(cell->ca)->hash)));
}

/* With before, the one that the drive rested on before that one. */
static struct layer *
recorded_base(json_t *record, unsigned int drive, const struct layer *before)
{
	struct layer *l = layer_of_cell(
	    cell_drive_serial(record_hex(record, "serial"), drive), before);
	const struct snapshot *s = snapshot_find(
	    record_text(record, "snapshot"));

	if (l != NULL || s == NULL || !record_flag(record, "drive"))
		return (l);
	return (
	    drive >= LAYERED ? attachment_base(s, drive - LAYERED) : s->layer);
}

/* Returns -1 if its top is missing, which is reported as damage at its next
 * use. */
static int
keep_attachment(json_t *record, struct snapshot *s, size_t i)
{
	struct layer *base = recorded_base(record, ATTACHMENT_DRIVE(i), NULL);
	const struct error *error;
	struct snapshot *left;
	char id[ID_SIZE];

	snprintf(
	    id, sizeof(id), ID_FORMAT, attachment_layer(id_number(s->id), i));
	if ((left = snapshot_find(id)) != NULL) {
		snapshot_replace(&s->contents[i], left);
		return (0);
	}

	/* Without what lay beneath it, a top would pass for a whole disk. */
	if (base == NULL && s->contents[i] != NULL)
		return (0);
	left = attachment_renew(s, i);
	strlcpy(left->id, id, sizeof(left->id));
	if ((error = snapshot_keep_disk(left, base)) != NULL)
		log_warnx("%s", error->text);
	return (error != NULL ? -1 : 0);
}

const struct error *
cell_left_disk(json_t *record, struct snapshot *s)
{
	struct layer *base = recorded_base(record, PART_DISK, NULL);
	const struct error *error;

	if (base == NULL && record_flag(record, "drive") &&
	    !record_flag(record, "fresh"))
		return (error_new(
		    ERROR_DAMAGED, "the layer beneath it has no record"));
	if ((error = snapshot_keep_disk(s, base)) != NULL)
		return (error);
	for (size_t i = 0; i < s->machine.nattached; i++)
		keep_attachment(record, s, i);
	return (NULL);
}

void
cell_left_attachments(json_t *record, struct snapshot *s)
{
	struct layer *base;

	/* Whatever is left in its disk's folder is to go with it. */
	if (s->layer != NULL)
		s->layer->has_folder = 1;
	for (size_t i = 0; i < s->machine.nattached; i++) {
		if (keep_attachment(record, s, i) == 0)
			continue;
		base = recorded_base(record, ATTACHMENT_DRIVE(i), NULL);
		if (base != NULL)
			layer_replace(&s->contents[i]->layer, base);
		else
			snapshot_replace(&s->contents[i], NULL);
	}
}

static struct layer *
adopt_bases(struct cell *cell, json_t *record, unsigned int drive)
{
	struct layer *base = recorded_base(record, drive, NULL);

	cell->former_bases[drive] = layer_use(
	    recorded_base(record, drive, base));
	return (layer_use(base));
}

/* A salvage that a crash cut short may have moved some attachments' folders. */
int
cell_adopt_bases(struct cell *cell, json_t *record)
{
	int rv = 0;

	cell->base = adopt_bases(cell, record, PART_DISK);
	for (size_t i = 0; i < cell->machine.nattached; i++) {
		cell->attached[i] = adopt_bases(
		    cell, record, ATTACHMENT_DRIVE(i));
		if (cell->attached[i] == NULL &&
		    cell->snapshot->contents[i] != NULL)
			rv = -1;
		folder_spare(attachment_layer(id_from(cell->serial), i));
	}
	return (rv);
}
