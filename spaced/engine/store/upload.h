#ifndef UPLOAD_H
#define UPLOAD_H

/*
 * Keeping this node's snapshots in the store.  Each that is listed is sent in
 * the background, however many attempts that takes.  It is removed again when
 * its last hold goes, unless it is borrowed.  One that is in doubt is checked,
 * and if it proves damaged is sent again, as long as its files are here.
 */

#include "snapshot/snapshot.h"

/* What the store needs of the layers above it. */
extern const struct store_observer {
	/* A stored snapshot's record has changed.  This may only note it. */
	void (*changed)(const char *sandbox);
	/* A snapshot of that sandbox is stored, so older ones may be spare. */
	void (*sent)(const char *sandbox);
	int (*may_remove)(void); /* anything from the store, just now */
	const struct error *(*lacks_disk)(void); /* for a fetch */
} * store_observer;

/* After snapshots_load(), also without a store. */
void uploads_start(const struct store_observer *observer);

/*
 * Send it, listed or not.  fn runs later: once it is stored and nothing is
 * pending, or when the next attempt has failed.
 */
void upload_await(struct snapshot *snapshot, done_fn *fn, void *arg);

/* Whether it is still to be sent, checked or mended. */
int upload_is_pending(const struct snapshot *snapshot);

/* Check it, and look for damage that any node has found. */
void upload_check(struct snapshot *snapshot);

/*
 * The same, and it is pending until all of the store's copy has been read.  A
 * chunk that several share is read once after each uploads_distrust().
 */
void upload_read_back(struct snapshot *snapshot);
void uploads_forget_reads(void);

int upload_is_sending(const struct snapshot *snapshot);

/* That snapshot, or all of that sandbox's, are now another node's to remove. */
void upload_disown(const char *id);

/* Add "stored" and "store_error", if there is a store; snapshot may be NULL. */
json_t *upload_report(json_t *value, const struct snapshot *snapshot);

#endif
