#ifndef MANIFEST_H
#define MANIFEST_H

/*
 * A stored snapshot: which page of which chunk belongs where in its files.
 * It is kept as head, chunks, extents and record, little-endian.
 */

#include "proto/courier.h"
#include "seal.h"

#define PAGE	     4096
#define CHUNK_PAGES  1024
#define MANIFEST_MAX ((size_t)256 << 20)

/* GENERATION-FAMILY-SNAPSHOT-TOKEN, in hex; see sweep.c. */
#define CLAIM_FORMAT "%012" PRIx64 "-%016" PRIx64 "-%s-%016" PRIx64
#define CLAIM_SHAPE \
	"xxxxxxxxxxxx-xxxxxxxxxxxxxxxx-xxxxxxxxxxxx-xxxxxxxxxxxxxxxx"
#define CLAIM_FAMILY   13 /* where these begin */
#define CLAIM_SNAPSHOT 30
#define CLAIM_SIZE     64

#define ID_SHAPE "xxxxxxxxxxxx"

struct chunk {
	struct hash id; /* random */
	uint32_t pages;
};

/* In order of file and page.  What none covers is zeros. */
struct extent {
	uint32_t file, page;
	uint32_t chunk;
	uint16_t slot, count;
};

struct manifest {
	struct {
		char claim[CLAIM_SIZE];
		uint64_t nchunks, nextents, record_len;
		uint64_t sizes[CARGO_FILES];
		struct hash digests[CARGO_FILES];
	} head;
	struct chunk *chunks;
	struct extent *extents;
	char *record;
};

void manifest_encode(const struct manifest *m, struct buf *out);

/* On failure it is all zeros, as after manifest_free(). */
int manifest_parse(struct manifest *m, const void *data, size_t len);
void manifest_free(struct manifest *m);

/* Whether text is as shape, with a hex digit for each x. */
int has_shape(const char *text, const char *shape);

/* The snapshot that a claim is for. */
void claim_snapshot(const char *claim, char id[ID_SIZE]);

#endif
