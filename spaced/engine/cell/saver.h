#ifndef ENGINE_SAVER_H
#define ENGINE_SAVER_H

/*
 * Orders for a saver (proto/saver.h), which owns the descriptors.  After an
 * order that could not be given, the rest are dropped and error says why.
 */

#include "proto/saver.h"
#include "snapshot/snapshot.h"

struct orders {
	struct peer *saver;  /* or NULL, to drop them all */
	struct error *error; /* the first; for the caller to free */
};

/* fd may be the -1 of a call that has just failed. */
void saver_give(struct orders *o, enum saver_file as, int fd);
void saver_sync(struct orders *o, int fd);
void saver_job(struct orders *o, enum saver_msg type, struct saver_job job);

/* For a part of a new layer of that snapshot's. */
struct saver_job saver_job_for(
    const struct snapshot *snapshot, const struct layer *layer, enum part part);

/* The stack, as for layer_send(). */
void saver_give_stack(struct orders *o, struct layer *top,
    const struct layer *beneath, enum part part);

/* Make that part's new files, as TARGET and, unless it is the state, INDEX. */
void saver_give_new(struct orders *o, struct layer *layer, enum part part);

/* A part's files, and the folders that lead to a layer's. */
void saver_sync_part(struct orders *o, struct layer *layer, enum part part);
void saver_sync_folders(struct orders *o, struct layer *layer);

#endif
