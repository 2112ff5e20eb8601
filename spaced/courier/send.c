/*
 * Storing a snapshot: its claim, then its new chunks, then its manifest, which
 * makes it exist.  sweep.c says why in that order.
 */

#include <bsd/string.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/util.h"
#include "bucket.h"
#include "chunk.h"
#include "damage.h"
#include "jobs.h"
#include "plan.h"
#include "trouble.h"

/* Half of what a sweep allows. */
#define SEND_TIME_MAX ((int64_t)CLAIM_LIFE * 1000 / 2)

#define BASES_MAX (COURIER_BASES + 1) /* with its own damaged copy */

struct bases {
	const struct names *marks;
	char claims[BASES_MAX][CLAIM_SIZE];
	size_t n;
	struct chunk *chunks; /* each once, the first base's first */
	size_t nchunks;
	struct known known;
	struct buf damaged; /* the ids of those that have proved so */
};

/* The one that is under way, or that was cut off. */
static struct {
	char id[ID_SIZE];
	char former[CLAIM_SIZE];
	struct plan plan;
	int64_t begun;
	size_t sent;   /* of its new chunks */
	int may_exist; /* its manifest has been sent */
} current;

static void
forget_current(void)
{
	plan_free(&current.plan);
	memset(&current, 0, sizeof(current));
}

/* A claim that stays behind expires. */
static void
abandon_current(void)
{
	const char *claim = current.plan.manifest.head.claim;

	if (*claim != '\0' && !current.may_exist)
		bucket_delete(CLAIMS, claim);
	forget_current();
}

static void
add_chunks(struct bases *b, const struct manifest *m)
{
	size_t known = b->nchunks;
	const struct chunk *chunk;
	struct chunk *sorted;

	b->chunks = xreallocarray(
	    b->chunks, known + m->head.nchunks + 1, sizeof(*b->chunks));
	sorted = memcpy(xcalloc(known + 1, sizeof(*sorted)), b->chunks,
	    known * sizeof(*sorted));
	qsort(sorted, known, sizeof(*sorted), names_compare);
	for (chunk = m->chunks; chunk < m->chunks + m->head.nchunks; chunk++)
		if (names_find(b->marks, &chunk->id) == NULL &&
		    bsearch(chunk, sorted, known, sizeof(*sorted),
			names_compare) == NULL)
			b->chunks[b->nchunks++] = *chunk;
	free(sorted);
}

/* Returns 1, or 0 if it is not properly there, or -1. */
static int
add_base(struct bases *b, const char *id)
{
	struct manifest m;
	int rv;

	if ((rv = bucket_stored(id, &m)) == 1) {
		strlcpy(b->claims[b->n++], m.head.claim, CLAIM_SIZE);
		add_chunks(b, &m);
	}
	manifest_free(&m);
	return (rv);
}

/* What the templates of one image have in common, on every node. */
static uint64_t
family(void)
{
	uint64_t n;

	memcpy(&n, &current.plan.manifest.head.digests[CARGO_IMAGE], sizeof(n));
	return (n | 1);
}

/* Only a template will do: clients are to learn nothing of each other's. */
static int
add_relative(struct bases *b)
{
	struct walk w = { CLAIMS, CLAIM_SHAPE };
	char id[ID_SIZE];
	int rv = 0;

	while (rv != -1 && b->n == 0 && (rv = walk_next(&w)) == 1)
		for (size_t i = 0; i < w.page.n && rv != -1 && b->n == 0; i++) {
			claim_snapshot(w.page.v[i].key, id);
			if (strtoull(w.page.v[i].key + CLAIM_FAMILY, NULL,
				16) == family())
				rv = add_base(b, id);
		}
	listing_free(&w.page);
	return (rv == -1 ? -1 : 0);
}

static int
ask_index(void *arg, size_t i, struct s3_call *c)
{
	struct bases *b = arg;
	const struct hash *hashes = known_index(&b->known, &b->chunks[i]);

	if (hashes != NULL)
		plan_offer(&current.plan, &b->chunks[i], hashes);
	else
		chunk_aim(c, &b->chunks[i], CHUNK_INDEX);
	return (hashes == NULL);
}

/* The pages of a chunk that has been lost are simply sent again. */
static int
on_index(void *arg, size_t i, struct s3_call *c)
{
	struct bases *b = arg;
	struct buf hashes = { 0 };

	if (chunk_open_index(&b->chunks[i], c, &hashes) == 0)
		plan_offer(
		    &current.plan, &b->chunks[i], (struct hash *)hashes.data);
	else {
		log_warnx("%s", trouble_text());
		buf_add(&b->damaged, &b->chunks[i].id, HASH_SIZE);
	}
	buf_free(&hashes);
	return (0);
}

/* Returns 1, or 0 if a base went before the claim was in place, or -1. */
static int
stake_claim(const struct courier_job *job, const struct bases *b)
{
	struct manifest *m = &current.plan.manifest;
	uint64_t generation = 0, token, n;
	struct buf ids = { 0 };
	int rv;

	for (size_t i = 0; i < b->n; i++)
		if ((n = strtoull(b->claims[i], NULL, 16)) >= generation)
			generation = n + 1;
	arc4random_buf(&token, sizeof(token));
	snprintf(m->head.claim, sizeof(m->head.claim), CLAIM_FORMAT, generation,
	    job->is_template ? family() : 0, job->id, token);
	for (size_t i = 0; i < m->head.nchunks; i++)
		buf_add(&ids, &m->chunks[i].id, sizeof(struct hash));
	current.begun = wall_ms();
	rv = bucket_put(CLAIMS, m->head.claim, &ids) == -1 ? -1 : 1;
	buf_free(&ids);
	for (size_t i = 0; i < b->n && rv == 1; i++)
		rv = bucket_has(CLAIMS, b->claims[i]);
	return (rv);
}

/* What is left of a damaged copy may be better than files that have rotted. */
static int
add_former(struct bases *b, const char *id, const struct manifest *former)
{
	const struct manifest *m = &current.plan.manifest;

	for (enum cargo file = 0; file < CARGO_FILES; file++)
		if (file != CARGO_DISK_SUMS && file != CARGO_MEMORY_SUMS &&
		    memcmp(&former->head.digests[file], &m->head.digests[file],
			HASH_SIZE) != 0)
			return (trouble("it is damaged in the store, and its "
					"files on this node have changed too"));
	return (add_base(b, id));
}

static struct stack *
stack_of(const struct sources *from, size_t file)
{
	if (from->stacks == NULL || file >= LAYERED ||
	    from->stacks[file].depth == 0)
		return (NULL);
	return (&from->stacks[file]);
}

static int
hash_files(const struct courier_job *job, const struct sources *from,
    struct known *known)
{
	struct stack *stack;
	struct pages pages;
	int rv;

	for (enum cargo file = 0; file < CARGO_FILES; file++) {
		if ((stack = stack_of(from, file)) != NULL)
			rv = pages_hash_stack(
			    &pages, stack, file, job->shared[file], known);
		else if (from->files[file] != -1)
			rv = pages_hash(
			    &pages, from->files[file], file >= CARGO_IMAGE);
		else
			continue;
		if (rv == -1 || plan_add(&current.plan, file, pages) == -1)
			return (-1);
	}
	plan_begin(&current.plan);
	return (0);
}

/* former is of the damaged copy that it is to replace, or is all zeros. */
static int
prepare(const struct courier_job *job, const struct sources *from,
    const struct names *marks, const struct manifest *former)
{
	struct bases b = { marks };
	int rv = 0;

	abandon_current();
	if (job->shared[PART_DISK] > 0 && former->head.claim[0] == '\0')
		rv = known_fetch(&b.known, job->bases[0]);
	if (rv != -1)
		rv = hash_files(job, from, &b.known);
	if (rv != -1 && former->head.claim[0] != '\0')
		rv = add_former(&b, job->id, former);
	for (size_t i = 0; i < COURIER_BASES && rv != -1; i++)
		if (job->bases[i][0] != '\0')
			rv = add_base(&b, job->bases[i]);
	if (rv != -1 && (rv = add_relative(&b)) != -1 &&
	    (rv = s3_batch(b.nchunks, ask_index, on_index, &b)) != -1) {
		plan_finish(&current.plan);
		rv = stake_claim(job, &b);
	}

	/* Only now is it sure that they were not rightly swept. */
	if (rv == 1 && damage_mark(marks, &b.damaged) == -1)
		rv = -1;
	free(b.chunks);
	known_free(&b.known);
	buf_free(&b.damaged);
	if (rv == 1) {
		strlcpy(current.id, job->id, sizeof(current.id));
		strlcpy(
		    current.former, former->head.claim, sizeof(current.former));
	}
	return (rv);
}

static int
read_place(const struct sources *from, const struct place *place, void *data)
{
	struct stack *stack = stack_of(from, place->file);

	if (stack != NULL)
		return (pages_read_stack(stack, place->page.number, data));
	return (pages_read(from->files[place->file],
	    current.plan.manifest.head.sizes[place->file], place->page.number,
	    1, data));
}

static int
make_chunk(void *arg, size_t i, struct s3_call *c)
{
	static struct hash hashes[CHUNK_PAGES];
	const struct plan *p = &current.plan;
	const struct place *place = &p->places[p->starts[i]];
	const struct chunk *chunk = &p->manifest.chunks[p->reused + i];
	const struct sources *from = arg;
	char *data;
	int rv = 1;

	if (i < current.sent)
		return (0);
	data = xcalloc(chunk->pages, PAGE);
	for (size_t n = 0; n < chunk->pages && rv == 1; place++) {
		if (place->chunk != p->reused + i)
			continue;
		hashes[n] = place->page.hash;
		if (read_place(from, place, data + n++ * PAGE) == -1)
			rv = -1;
	}
	chunk_make(c, chunk, hashes, data);
	free(data);
	return (rv);
}

static int
on_chunk_sent(void *arg UNUSED, size_t i, struct s3_call *c UNUSED)
{
	current.sent = i + 1;
	return (0);
}

static int
ask_presence(void *arg UNUSED, size_t i, struct s3_call *c)
{
	bucket_aim_id(c, S3_GET, CHUNKS, &current.plan.manifest.chunks[i].id);
	c->max = c->partial = c->tolerant = 1;
	return (1);
}

static int
on_presence(void *is_missing, size_t i UNUSED, struct s3_call *c)
{
	*(int *)is_missing |= c->absent;
	return (0);
}

/* So far only its claim has kept them, and a sweep's listing may omit that. */
static int
confirm_chunks(void)
{
	int is_missing = 0;

	if (s3_batch(current.plan.manifest.head.nchunks, ask_presence,
		on_presence, &is_missing) == -1)
		return (-1);
	if (!is_missing)
		return (0);
	abandon_current();
	return (trouble("the store has lost a chunk during its upload"));
}

static int
is_overdue(void)
{
	return (wall_ms() - current.begun > SEND_TIME_MAX);
}

/* Its manifest is in place, and so no other needs the former claim. */
static int
conclude(void)
{
	if (current.former[0] != '\0' &&
	    bucket_delete(CLAIMS, current.former) == -1)
		return (-1);
	forget_current();
	return (0);
}

static int
commit(const void *record, size_t len)
{
	struct manifest m = current.plan.manifest;
	struct buf plain = { 0 };
	int rv;

	m.record = (char *)record;
	m.head.record_len = len;
	manifest_encode(&m, &plain);
	if (plain.len > MANIFEST_MAX - MANIFEST_MAX / 64)
		rv = trouble("it is too large for the store");
	else if (is_overdue())
		rv = trouble("its upload has taken too long");
	else {
		current.may_exist = 1;
		rv = bucket_put(SNAPSHOTS, current.id, &plain);
	}
	buf_free(&plain);
	if (rv == -1 || (rv = bucket_has(CLAIMS, m.head.claim)) == -1)
		return (-1);
	if (rv == 1)
		return (conclude());
	forget_current();
	return (trouble("its upload was taken for abandoned"));
}

static int
can_go_on(const char *id, const struct names *marks)
{
	const struct manifest *m = &current.plan.manifest;

	for (size_t i = 0; i < m->head.nchunks; i++)
		if (names_find(marks, &m->chunks[i].id) != NULL)
			return (0);
	return (strcmp(current.id, id) == 0 && !is_overdue());
}

/* Returns 1 with current ready to be sent, or 0 if there is no need, or -1. */
static int
get_ready(const struct courier_job *job, const struct sources *from,
    const struct names *marks, struct manifest *stored)
{
	const char *claim = stored->head.claim;
	int rv = damage_examine(marks, job->id, stored);

	/* A node with the wrong key must not replace what others can read. */
	if (rv == -1 ||
	    (rv == 0 && *claim == '\0' && trouble_blamed() == BLAME_FOREIGN))
		return (-1);

	/* An earlier attempt has done it, and never heard. */
	if (rv == 1 && strcmp(claim, current.plan.manifest.head.claim) == 0)
		return (conclude());
	if (rv == 1) {
		if (strcmp(current.id, job->id) == 0)
			abandon_current();
		return (0);
	}
	rv = can_go_on(job->id, marks);
	for (int n = 0; rv == 0 && n <= BASES_MAX; n++)
		rv = prepare(job, from, marks, stored);
	if (rv == 0)
		rv = trouble("what it shares chunks with keeps being removed");
	return (rv);
}

int
job_send(const struct courier_job *job, const struct sources *from,
    const void *record, size_t len)
{
	const struct plan *p = &current.plan;
	struct manifest stored = { 0 };
	struct names marks;
	int rv;

	for (size_t file = 0; file < LAYERED; file++)
		if (stack_of(from, file) != NULL &&
		    pages_load_stack(stack_of(from, file)) == -1)
			return (-1);
	if ((rv = damage_list(&marks)) == 0)
		rv = get_ready(job, from, &marks, &stored);
	manifest_free(&stored);
	free(marks.v);
	if (rv != 1)
		return (rv);
	if (s3_batch(p->manifest.head.nchunks - p->reused, make_chunk,
		on_chunk_sent, (void *)from) == -1 ||
	    confirm_chunks() == -1)
		return (-1);
	return (commit(record, len));
}

/* Its manifest goes first, so that none is ever without its claim. */
int
job_remove(const char *id)
{
	struct manifest m;
	int rv;

	if (bucket_manifest(id, &m) == -1)
		return (-1);
	if ((rv = bucket_delete(SNAPSHOTS, id)) == 0 && m.head.claim[0] != '\0')
		rv = bucket_delete(CLAIMS, m.head.claim);
	manifest_free(&m);
	if (strcmp(current.id, id) == 0)
		abandon_current();
	return (rv);
}
