#ifndef UPLOAD_H
#define UPLOAD_H

/*
 * Keeping this node's snapshots in the store.  Every listed snapshot is sent in
 * the background, with retries, and removed when its last hold goes, unless it
 * is borrowed.  If a check finds damage, the local files are sent again.
 */

#include "snapshot/snapshot.h"

/* What the store needs of the layers above it. */
extern const struct store_observer {
	/* A stored snapshot of that sandbox has changed.  Only take note. */
	void (*changed)(const char *sandbox);
	/* A snapshot of that sandbox is stored, so older ones can go. */
	void (*sent)(const char *sandbox);
	int (*may_remove)(void); /* whether removals are safe just now */
	const struct error *(*lacks_disk)(void); /* for a fetch */
} * store_observer;

/* Call this after snapshots_load(), even if there is no store. */
void uploads_start(const struct store_observer *observer);

/*
 * Send a snapshot, even if unlisted.  fn runs later, once the snapshot is
 * stored with no check pending, or when the next attempt has failed.
 */
void upload_await(struct snapshot *snapshot, done_fn *fn, void *arg);

/* Whether the snapshot is still to be sent, checked or repaired. */
int upload_is_pending(const struct snapshot *snapshot);

/* Check the stored copy, and look for damage that any node has reported. */
void upload_check(struct snapshot *snapshot);

/*
 * As upload_check(), but read the whole stored copy back.  A chunk that several
 * snapshots share is read only once after each uploads_forget_reads().
 */
void upload_read_back(struct snapshot *snapshot);
void uploads_forget_reads(void);

int upload_is_sending(const struct snapshot *snapshot);

/* Leave the removal of that snapshot, or that sandbox's, to another node. */
void upload_disown(const char *id);

/* Add "stored" and "store_error", if there is a store; snapshot may be NULL. */
json_t *upload_report(json_t *value, const struct snapshot *snapshot);

#endif
