/*
 * The store of layers against a model, with no VM.  Disks are written, saved,
 * rolled back and branched at random, and snapshots merged, forgotten and
 * trimmed.  Any write or sync may be the last before a kill or a power cut.
 * Given a folder, this records a sample for regress/formats there instead.
 */

#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>

#include <errno.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define XXH_INLINE_ALL /* for its secret */
#include <xxhash.h>

#include "base/sparse.h"
#include "../../vmmd/saver/blocks.h"
#include "common.h"

#define BLOCKS	  48
#define SIZE	  (BLOCKS * BLOCK_SIZE)
#define DISKS	  3
#define SNAPSHOTS 10
#define NODES	  400
#define VERSIONS  256 /* of a block, between flushes */
#define STEPS	  12000

struct node {
	int data, index; /* data is 0 if the node is free */
	struct node *base;
};

struct snapshot {
	struct node *node; /* or NULL */
	char bytes[SIZE];
};

struct disk {
	struct node *base;
	struct stack stack;
	struct top top;
	struct walk shedding;
	int is_shedding;

	char bytes[SIZE];		     /* what it must read as */
	uint64_t versions[BLOCKS][VERSIONS]; /* or, after a power cut, may */
	size_t nversions[BLOCKS];
	char data_kept[SIZE], marks_kept[BLOCKS]; /* what a power cut leaves */
};

static struct node nodes[NODES];
static struct snapshot snapshots[SNAPSHOTS];
static struct disk disks[DISKS];
static long calls_left = -1; /* until the crash; 0 once it has come */
static size_t crashes, bytes_trimmed;

ssize_t __real_pwrite(int, const void *, size_t, off_t);
ssize_t __wrap_pwrite(int, const void *, size_t, off_t);
int __real_fallocate(int, int, off_t, off_t);
int __wrap_fallocate(int, int, off_t, off_t);
int __wrap_fdatasync(int);

static int
has_crashed(void)
{
	errno = EIO;
	return (calls_left == 0 || (calls_left > 0 && --calls_left == 0));
}

/* Until a sync, each block or mark that changed may or may not get there. */
static void
write_back(int fd, size_t len, size_t at, int surely)
{
	for (struct disk *d = disks; d < disks + DISKS; d++) {
		size_t unit = fd == d->top.data ? BLOCK_SIZE : 1;
		char *kept = fd == d->top.data ? d->data_kept : d->marks_kept;

		if (fd != d->top.data && fd != d->top.marks)
			continue;
		for (size_t i = at; i < MIN(at + len, BLOCKS * unit); i += unit)
			if (surely || random_below(2))
				assert_int_equal(
				    read_at(fd, kept + i, unit, i), 0);
	}
}

ssize_t
__wrap_pwrite(int fd, const void *data, size_t len, off_t at)
{
	ssize_t n = has_crashed() ? -1 : __real_pwrite(fd, data, len, at);

	if (n > 0)
		write_back(fd, n, at, 0);
	return (n);
}

int
__wrap_fallocate(int fd, int mode, off_t at, off_t len)
{
	if (has_crashed() || __real_fallocate(fd, mode, at, len) == -1)
		return (-1);
	write_back(fd, len, at, 0);
	return (0);
}

int
__wrap_fdatasync(int fd)
{
	if (has_crashed())
		return (-1);
	write_back(fd, SIZE, 0, 1);
	return (0);
}

static int
new_file(size_t size)
{
	int fd = memfd_create("layers", 0);

	assert_int_equal(ftruncate(fd, size), 0);
	return (fd);
}

static size_t
occupied(int fd)
{
	struct stat st;

	assert_int_equal(fstat(fd, &st), 0);
	return (st.st_blocks * 512);
}

/* The layers from top down to, but without, beneath. */
static void
open_stack(struct stack *s, const struct node *top, const struct node *beneath)
{
	if (top == beneath) {
		stack_close(s);
		return;
	}
	open_stack(s, top->base, beneath);
	assert_int_equal(stack_add(s, dup(top->data)), 0);
	assert_int_equal(stack_add(s, dup(top->index)), 0);
	assert_int_equal(stack_load(s), 0);
}

static int
rests_on(const struct node *top, const struct node *node)
{
	while (top != NULL && top != node)
		top = top->base;
	return (top != NULL);
}

static struct node *
user(size_t i)
{
	return (i < DISKS ? disks[i].base : snapshots[i - DISKS].node);
}

static void
free_unused_nodes(void)
{
	for (struct node *n = nodes; n < nodes + NODES; n++) {
		int is_used = n->data == 0;

		for (size_t i = 0; i < DISKS + SNAPSHOTS && !is_used; i++)
			is_used = rests_on(user(i), n);
		if (!is_used) {
			close(n->data);
			close(n->index);
			n->data = 0;
		}
	}
}

/* NULL if the crash came first. */
static struct node *
finish_node(struct writer *w, int rv, struct node *base)
{
	struct node *n = nodes;

	rv = rv == 0 ? writer_finish(w) : -1;
	writer_free(w);
	while (n->data != 0)
		assert_true(++n < nodes + NODES);
	*n = (struct node){ w->data, w->index, base };
	assert_true(rv == 0 || calls_left == 0);
	return (rv == 0 ? n : NULL);
}

static void
note_versions(struct disk *d, size_t len, size_t at)
{
	for (size_t b = at / BLOCK_SIZE; b * BLOCK_SIZE < at + len; b++) {
		assert_true(d->nversions[b] < VERSIONS);
		d->versions[b][d->nversions[b]++] = layer_sum(
		    d->bytes + b * BLOCK_SIZE, b);
	}
}

static void
forget_versions(struct disk *d)
{
	memset(d->nversions, 0, sizeof(d->nversions));
	note_versions(d, SIZE, 0);
}

static void
set_base(struct disk *d, struct node *base)
{
	open_stack(&d->stack, d->base = base, NULL);
	d->shedding = (struct walk){ 0 };
	d->is_shedding = 1;
}

/* A rollback, or a branch if the snapshot was another disk's. */
static void
start_from(struct disk *d, struct node *base, const char *bytes)
{
	if (d->top.blocks != 0) {
		fd_close(&d->top.data);
		close(d->top.marks);
	}
	d->top = (struct top){ new_file(SIZE), new_file(BLOCKS), BLOCKS };
	memset(d->data_kept, 0, SIZE);
	memset(d->marks_kept, 0, BLOCKS);
	memmove(d->bytes, bytes, SIZE);
	forget_versions(d);
	set_base(d, base);
}

static void
pick_range(size_t *len, size_t *at)
{
	size_t unit = random_below(4) ? BLOCK_SIZE : 512;

	*at = random_below(SIZE / unit) * unit;
	*len = (1 + random_below(12)) * unit;
	*len = MIN(*len, SIZE - *at);
}

/* There are few values, so blocks often come back to what a layer has. */
static void
do_write(struct disk *d)
{
	size_t len, at;

	pick_range(&len, &at);
	for (size_t i = 0; i < len; i += BLOCK_SIZE)
		memset(d->bytes + at + i, random_below(4),
		    MIN(BLOCK_SIZE, len - i));
	note_versions(d, len, at);
	if (top_write(&d->top, &d->stack, d->bytes + at, len, at) == -1)
		assert_int_equal(calls_left, 0);
}

static void
do_discard(struct disk *d)
{
	size_t len, at;

	pick_range(&len, &at);
	memset(d->bytes + at, 0, len);
	note_versions(d, len, at);
	if (top_discard(&d->top, &d->stack, len, at) == -1)
		assert_int_equal(calls_left, 0);
}

static void
do_read(struct disk *d)
{
	static char got[SIZE];
	size_t len, at;

	pick_range(&len, &at);
	assert_int_equal(top_read(&d->top, &d->stack, got, len, at), 0);
	assert_int_equal(memcmp(got, d->bytes + at, len), 0);
}

static void
do_flush(struct disk *d)
{
	if (top_flush(&d->top) == 0)
		forget_versions(d);
}

static void
do_shed(struct disk *d)
{
	if (d->is_shedding)
		d->is_shedding = top_shed(&d->top, &d->stack, &d->shedding) ==
			0 &&
		    d->shedding.count > 0;
}

/* Its highest layers become one. */
static struct node *
merge(struct node *top)
{
	static struct stack s;
	struct writer w = { new_file(0), new_file(0), BLOCKS, random_below(2) };
	struct node *beneath = top->base;

	while (beneath != NULL && random_below(4))
		beneath = beneath->base;
	open_stack(&s, top, beneath);
	return (finish_node(&w, blocks_from_stack(&w, &s), beneath));
}

/* As in the engine, the guest goes on before its drive has the new base. */
static void
do_snapshot(struct disk *d)
{
	struct snapshot *s = &snapshots[random_below(SNAPSHOTS)];
	struct writer w = { new_file(0), new_file(0), BLOCKS, random_below(2),
		&d->stack, random_below(2) };
	struct node *n;

	d->is_shedding = 0;
	n = finish_node(&w, blocks_from_top(&w, &d->top), d->base);
	if (n == NULL || (d->stack.depth > 8 && (n = merge(n)) == NULL))
		return;
	s->node = n;
	memcpy(s->bytes, d->bytes, SIZE);
	for (int i = random_below(3); i > 0 && calls_left != 0; i--)
		(random_below(2) ? do_write : do_discard)(d);
	set_base(d, n);
}

static void
do_rollback(struct disk *d)
{
	struct snapshot *s = &snapshots[random_below(SNAPSHOTS)];

	if (s->node != NULL)
		start_from(d, s->node, s->bytes);
}

/* Its VM has ended, and the top becomes a layer where it lies. */
static void
do_salvage(struct disk *d)
{
	struct writer w = { -1, new_file(0), BLOCKS, 1 };
	struct node *n;

	if (d->stack.depth > 12)
		close(w.index);
	else if ((n = finish_node(&w, blocks_from_top(&w, &d->top), d->base)) !=
	    NULL) {
		n->data = dup(d->top.data);
		start_from(d, n, d->bytes);
	}
}

static void
trim(struct node *n)
{
	static struct stack s;
	size_t before = occupied(n->data);
	struct buf seen = { 0 };

	for (size_t i = 0; i < DISKS + SNAPSHOTS; i++)
		if (rests_on(user(i), n)) {
			open_stack(&s, user(i), n->base);
			blocks_note_seen(&seen, &s);
		}
	open_stack(&s, n, n->base);
	if (blocks_trim(&seen, &s.layers[0], n->data) == -1)
		assert_int_equal(calls_left, 0);
	bytes_trimmed += before - occupied(n->data);
	buf_free(&seen);
}

static void
check_snapshots(void)
{
	static struct stack stack;
	static char got[SIZE];

	for (struct snapshot *s = snapshots; s < snapshots + SNAPSHOTS; s++) {
		if (s->node == NULL)
			continue;
		open_stack(&stack, s->node, NULL);
		assert_int_equal(blocks_check(&stack), 0);
		assert_int_equal(stack_read(&stack, 0, BLOCKS, got), 0);
		assert_int_equal(memcmp(got, s->bytes, SIZE), 0);
	}
}

static void
do_forget(struct disk *d UNUSED)
{
	struct snapshot *s = &snapshots[random_below(SNAPSHOTS)];
	struct node *n = s->node;

	for (s->node = NULL; n != NULL; n = n->base)
		trim(n);
	check_snapshots();
}

static void
lose_power(struct disk *d)
{
	static char data[SIZE], marks[BLOCKS];

	memcpy(data, d->data_kept, SIZE);
	memcpy(marks, d->marks_kept, BLOCKS);
	assert_int_equal(
	    __real_fallocate(d->top.data,
		FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, SIZE),
	    0);
	assert_int_equal(sparse_write(d->top.data, data, SIZE, 0), 0);
	assert_int_equal(write_at(d->top.marks, marks, BLOCKS, 0), 0);
}

/* Each block has what was last flushed, or something that was written since. */
static void
recover(struct disk *d, int has_lost_power)
{
	size_t v;

	if (has_lost_power)
		lose_power(d);
	assert_int_equal(top_read(&d->top, &d->stack, d->bytes, SIZE, 0), 0);
	for (size_t b = 0; b < BLOCKS; b++) {
		for (v = 0; v < d->nversions[b]; v++)
			if (d->versions[b][v] ==
			    layer_sum(d->bytes + b * BLOCK_SIZE, b))
				break;
		assert_true(v < d->nversions[b]);
	}

	/* vmmd syncs what a VM has left. */
	d->top.marks_unsynced = 1;
	do_flush(d);
}

static void
random_work_and_crashes_match_a_model(void **state UNUSED)
{
	static void (*const steps[])(struct disk *) = { do_write, do_write,
		do_write, do_write, do_discard, do_discard, do_read, do_read,
		do_flush, do_shed, do_shed, do_shed, do_shed, do_snapshot,
		do_snapshot, do_forget };
	int has_lost_power;
	struct disk *d;

	for (d = disks; d < disks + DISKS; d++)
		start_from(d, NULL, d->bytes);
	for (int step = 0; step < STEPS; step++) {
		if (calls_left == -1)
			calls_left = 1 + random_below(40);
		d = &disks[random_below(DISKS)];
		if (random_below(30) == 0)
			(random_below(2) ? do_rollback : do_salvage)(d);
		else
			steps[random_below(nitems(steps))](d);
		free_unused_nodes();
		if (calls_left != 0)
			continue;
		calls_left = -1;
		crashes++;
		has_lost_power = random_below(4) > 0;
		for (d = disks; d < disks + DISKS; d++)
			recover(d, has_lost_power);
	}
	check_snapshots();
	assert_true(crashes > 100 && bytes_trimmed > 10 * SIZE);
	calls_left = -1;
}

static struct node *
save(struct disk *d)
{
	struct writer w = { new_file(0), new_file(0), BLOCKS, 0, &d->stack, 1 };

	set_base(d, finish_node(&w, blocks_from_top(&w, &d->top), d->base));
	while (d->is_shedding)
		do_shed(d);
	return (d->base);
}

static void
fill(struct disk *d, int value, size_t block, size_t n)
{
	memset(d->bytes, value, n * BLOCK_SIZE);
	assert_int_equal(top_write(&d->top, &d->stack, d->bytes, n * BLOCK_SIZE,
			     block * BLOCK_SIZE),
	    0);
}

static void
bytes_follow_what_changed(void **state UNUSED)
{
	struct node *first, *second;
	struct disk *d = disks;

	start_from(d, NULL, d->bytes);
	fill(d, 1, 0, 40);
	first = save(d);
	fill(d, 1, 0, 10);
	fill(d, 2, 10, 3);
	fill(d, 0, 44, 4);
	assert_int_equal(
	    top_discard(&d->top, &d->stack, 20 * BLOCK_SIZE, 20 * BLOCK_SIZE),
	    0);
	second = save(d);
	assert_int_equal(occupied(first->data), 40 * BLOCK_SIZE);
	assert_int_equal(occupied(second->data), 3 * BLOCK_SIZE);
	assert_int_equal(occupied(d->top.data), 0);
	trim(first);
	assert_int_equal(occupied(first->data), 17 * BLOCK_SIZE);
}

static void
zeros_that_a_vm_left_are_trimmed(void **state UNUSED)
{
	struct disk *d = disks;

	start_from(d, NULL, d->bytes);
	fill(d, 0, 0, BLOCKS);
	fill(d, 1, 20, 2);
	do_salvage(d);
	trim(d->base);
	assert_int_equal(occupied(d->base->data), 2 * BLOCK_SIZE);
}

/*
 * XXH3 adds up each word, and the product of its halves once they are mixed
 * with a secret.  With that product 0, two words can be changed to cancel out.
 */
static void
forge(uint64_t words[BLOCK_SIZE / 8], uint64_t change)
{
	memcpy(&words[0], XXH3_kSecret, sizeof(*words));
	memcpy(&words[8], XXH3_kSecret + 8, sizeof(*words));
	words[0] += change << 32;
	words[8] -= change << 32;
}

static void
a_block_is_saved_though_its_sum_is_the_same(void **state UNUSED)
{
	static uint64_t words[BLOCK_SIZE / 8];
	char *const data = (char *)words, got[BLOCK_SIZE];
	struct disk *d = disks;
	uint64_t sums[2];

	start_from(d, NULL, d->bytes);
	for (size_t i = 0; i < nitems(sums); i++) {
		forge(words, i);
		sums[i] = layer_sum(data, 0);
		assert_int_equal(
		    top_write(&d->top, &d->stack, data, BLOCK_SIZE, 0), 0);
		save(d);
		assert_int_equal(stack_read(&d->stack, 0, 1, got), 0);
		assert_int_equal(memcmp(got, data, BLOCK_SIZE), 0);
	}
	assert_int_equal(sums[0], sums[1]);
}

static int
reads_whole(const struct node *n)
{
	struct stack s = { 0 };
	int is_whole;

	stack_add(&s, dup(n->data));
	stack_add(&s, dup(n->index));
	is_whole = stack_load(&s) == 0 && blocks_check(&s) == 0;
	assert_true(is_whole || (errno == EBADMSG && s.culprit == 1));
	stack_close(&s);
	return (is_whole);
}

static void
flip(int fd, off_t at)
{
	char byte;

	assert_int_equal(read_at(fd, &byte, 1, at), 0);
	byte ^= 1;
	assert_int_equal(write_at(fd, &byte, 1, at), 0);
}

static void
damage_is_never_read(void **state UNUSED)
{
	struct disk *d = disks;
	struct node *n;

	start_from(d, NULL, d->bytes);
	fill(d, 1, 2, 3);
	fill(d, 2, 9, 1);
	n = save(d);
	for (off_t at = 0; at < lseek(n->index, 0, SEEK_END); at++) {
		flip(n->index, at);
		assert_false(reads_whole(n));
		flip(n->index, at);
	}
	assert_true(reads_whole(n));
	assert_int_equal(sparse_punch(n->data, BLOCK_SIZE, BLOCK_SIZE), 0);
	assert_false(reads_whole(n));
	assert_int_equal(top_read(&d->top, &d->stack, d->bytes, SIZE, 0), -1);
	assert_int_equal(ftruncate(n->data, 0), 0);
	assert_false(reads_whole(n));
}

static void
damage_that_the_guest_writes_over_is_mended(void **state UNUSED)
{
	struct disk *d = disks;

	start_from(d, NULL, d->bytes);
	fill(d, 1, 0, 1);
	flip(save(d)->data, 0);
	fill(d, 1, 0, 1);
	save(d);
	assert_int_equal(blocks_check(&d->stack), 0);
}

/* An image, a packed layer that changes and zeroes some of it, and a top. */
static const char *const sample_files[] = { "0", "0.index", "1", "1.index",
	"top", "top.marks" };
static const char sample_blocks[] = { 1, 2, 0, 3, 0, 0, 1, 0 };

static int
open_sample(const char *folder, size_t i, int flags)
{
	char *path = xasprintf("%s/%s", folder, sample_files[i]);
	int fd = open(path, flags, 0644);

	assert_int_not_equal(fd, -1);
	free(path);
	return (fd);
}

static void
put(struct top *top, struct stack *base, int value, size_t block)
{
	char data[BLOCK_SIZE];

	assert_int_equal(top_write(top, base, memset(data, value, BLOCK_SIZE),
			     BLOCK_SIZE, block * BLOCK_SIZE),
	    0);
}

static int
record_sample(const char *folder)
{
	static const int changes[][3][2] = { { { 1, 0 }, { 1, 2 }, { 1, 6 } },
		{ { 2, 1 }, { 0, 2 }, { 2, 4 } },
		{ { 3, 3 }, { 0, 4 }, { 3, 3 } } };
	const size_t blocks = sizeof(sample_blocks);
	int fds[nitems(sample_files)];
	static struct stack stack;
	struct writer w;
	struct top top;

	assert_int_equal(mkdir(folder, 0755), 0);
	for (size_t i = 0; i < nitems(fds); i++)
		fds[i] = open_sample(folder, i, O_RDWR | O_CREAT | O_EXCL);
	top = (struct top){ fds[4], fds[5], blocks };
	for (size_t i = 0; i < nitems(changes); i++) {
		assert_int_equal(ftruncate(top.data, 0) |
			ftruncate(top.marks, 0) |
			ftruncate(top.data, blocks * BLOCK_SIZE) |
			ftruncate(top.marks, blocks),
		    0);
		for (size_t n = 0; n < nitems(changes[i]); n++)
			put(&top, &stack, changes[i][n][0], changes[i][n][1]);
		if (i == nitems(changes) - 1)
			break;
		w = (struct writer){ fds[2 * i], fds[2 * i + 1], blocks, i == 0,
			&stack };
		assert_true(blocks_from_top(&w, &top) == 0 &&
		    writer_finish(&w) == 0 && stack_add(&stack, w.data) == 0 &&
		    stack_add(&stack, w.index) == 0 && stack_load(&stack) == 0);
		writer_free(&w);
	}
	return (0);
}

static void
what_earlier_releases_stored_opens(void **state UNUSED)
{
	static char got[sizeof(sample_blocks)][BLOCK_SIZE], wanted[BLOCK_SIZE];
	static struct stack stack;
	struct top top;
	glob_t found;

	assert_int_equal(glob("regress/formats/*/layers", 0, NULL, &found), 0);
	for (char **folder = found.gl_pathv; *folder != NULL; folder++) {
		for (size_t i = 0; i < 4; i++)
			stack_add(&stack, open_sample(*folder, i, O_RDONLY));
		top = (struct top){ open_sample(*folder, 4, O_RDONLY),
			open_sample(*folder, 5, O_RDONLY), nitems(got) };
		assert_int_equal(stack_load(&stack), 0);
		assert_int_equal(
		    top_read(&top, &stack, *got, sizeof(got), 0), 0);
		for (size_t i = 0; i < nitems(got); i++)
			assert_memory_equal(got[i],
			    memset(wanted, sample_blocks[i], BLOCK_SIZE),
			    BLOCK_SIZE);
		stack_close(&stack);
		close(top.data);
		close(top.marks);
	}
	globfree(&found);
}

int
main(int argc, char *argv[])
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(random_work_and_crashes_match_a_model),
		cmocka_unit_test(bytes_follow_what_changed),
		cmocka_unit_test(zeros_that_a_vm_left_are_trimmed),
		cmocka_unit_test(a_block_is_saved_though_its_sum_is_the_same),
		cmocka_unit_test(damage_is_never_read),
		cmocka_unit_test(damage_that_the_guest_writes_over_is_mended),
		cmocka_unit_test(what_earlier_releases_stored_opens),
	};

	if (argc == 2)
		return (record_sample(argv[1]));
	return (cmocka_run_group_tests(tests, NULL, NULL));
}
