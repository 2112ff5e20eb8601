#ifndef ATTACHMENT_H
#define ATTACHMENT_H

/*
 * An attachment is a further disk of a VM, which began as a copy of a client's
 * volume.  A snapshot describes each in a JSON object:
 *
 *	volume, name	the volume's id and name
 *	size, path	its size, and where the guest mounts it
 *	user		who is to own it, if it is fresh
 *	read_only	it is mounted so
 *	inherited	it came with the snapshot that its sandbox was made from
 *	writer		the id of the one sandbox whose copy becomes the volume
 *
 * What an attachment holds is a snapshot too, of the kind SNAPSHOT_VOLUME, or
 * NULL while it is blank.  Its record is written before any that names it.
 */

#include "snapshot/snapshot.h"

/* Describe the snapshot's attachments.  Returns -1 if the list is malformed. */
int attachments_set(struct snapshot *snapshot, json_t *list);

/* The index of the attachment that is mounted at path, or -1. */
int attachments_index(const json_t *list, const char *path);

/* Give a new snapshot the attachments of another, and their contents. */
void attachments_copy(struct snapshot *to, const struct snapshot *from);

/* Replace an attachment's contents with new ones that have no layer yet. */
struct snapshot *attachment_renew(struct snapshot *snapshot, size_t i);

/* The layer that a drive for it rests on, or NULL. */
struct layer *attachment_base(const struct snapshot *snapshot, size_t i);

const struct error *attachment_damage(const struct snapshot *snapshot, size_t i,
    const struct layer *layer, const char *how);

/* Write the records of those contents that have none. */
const struct error *attachments_publish(const struct snapshot *snapshot);

/* The volumes of the sandbox with that id, as clients see them. */
json_t *attachments_json(const json_t *attachments, const char *sandbox);

/* Their part of a snapshot's record.  Reading returns 0 or -1. */
void attachments_write(const struct snapshot *snapshot, json_t *record);
int attachments_read(struct snapshot *snapshot, json_t *record);

#endif
