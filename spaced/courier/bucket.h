#ifndef BUCKET_H
#define BUCKET_H

/* What lies where in the store.  docs/store.md describes it. */

#include "manifest.h"
#include "s3.h"

#define SNAPSHOTS "v1/snapshots/"
#define CLAIMS	  "v1/claims/"
#define CHUNKS	  "v1/chunks/"
#define MARKS	  "v1/damaged/"

#define CHUNK_SHAPE "xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx"
#define CLAIM_MAX   ((size_t)64 << 20)
#define CLAIM_LIFE  (24 * 3600) /* seconds, for one without its snapshot */

void bucket_aim(struct s3_call *call, enum s3_verb verb, const char *folder,
    const char *name);
void bucket_aim_id(struct s3_call *call, enum s3_verb verb, const char *folder,
    const struct hash *id);

/* Make one call: for an answer that the caller frees, or for none. */
int bucket_ask(struct s3_call *call);
int bucket_do(struct s3_call *call);

int bucket_put(const char *folder, const char *name, const struct buf *plain);
int bucket_delete(const char *folder, const char *name);

/* Returns 1 only if the store says that there is no such object; or 0 or -1. */
int bucket_lacks(const char *folder, const char *name);

/* These return 1, or 0 with trouble() if there is none to be had, or -1. */
int bucket_has(const char *folder, const char *name);
int bucket_manifest(const char *id, struct manifest *m);

/* The same, but only with its claim.  Free the manifest in each case. */
int bucket_stored(const char *id, struct manifest *m);

/* A walk through a folder's names of one shape, in ascending order. */
struct walk {
	const char *folder, *shape;
	struct listing page; /* with bare names for keys */
	int64_t date;	     /* the store's, at this page */
	char after[KEY_SIZE_MAX];
	char token[TOKEN_SIZE_MAX]; /* unless it is empty, used instead */
	int empty_pages;	    /* in a row */
	int ended;
};

/* Returns 1 with the next page, which may be empty, or 0 or -1 with none. */
int walk_next(struct walk *walk);

/* List afresh from there at the next step. */
void walk_return(struct walk *walk, const char *name);

#endif
