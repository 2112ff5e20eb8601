/*
 * The couriers' jobs, on a store in memory.  Given a folder, this records a
 * sample for regress/formats there instead.
 */

#include <sys/mman.h>
#include <sys/stat.h>

#include <bsd/string.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/sparse.h"
#include "ipc/attr.h"
#include "../../spaced/courier/bucket.h"
#include "../../spaced/courier/jobs.h"
#include "../../spaced/courier/trouble.h"
#include "common.h"
#include "fakes/store.h"

#define A     "100000000001"
#define B     "100000000002"
#define C     "100000000003"
#define EPOCH 1800000000

static int files[CARGO_FILES];

static void
scribble(enum cargo file, size_t page, size_t n)
{
	static uint32_t words[PAGE / 4];

	for (; n > 0; n--, page++) {
		for (size_t i = 0; i < nitems(words); i++)
			words[i] = random_below(1 << 16) << 16 |
			    random_below(1 << 16);
		assert_int_equal(
		    write_at(files[file], (char *)words, PAGE, page * PAGE), 0);
	}
}

static void
empty_store(void)
{
	calls_left = calls_to_other = -1;
	unlisted[0] = unlisted[1] = NULL;
	is_full = 0;
	job_remove(A);
	job_remove(B);
	job_remove(C);
	while (nobjects > 0)
		buf_free(&objects[--nobjects].bytes);
	bytes_put = 0;
	page_size = 2;
	now = EPOCH;
}

/* The last page of the kernel is a part of one. */
static int
set_up(void **state UNUSED)
{
	seal_init("a key", 5);
	empty_store();
	for (enum cargo file = 0; file < CARGO_FILES; file++) {
		files[file] = -1;
		if (file < CARGO_VOLUMES) {
			files[file] = memfd_create("cargo", 0);
			scribble(file, 2, 8);
		}
	}
	return (ftruncate(files[CARGO_DISK], 16 * MIB) |
	    ftruncate(files[CARGO_KERNEL], 9 * PAGE + 5));
}

static int
tear_down(void **state UNUSED)
{
	for (enum cargo file = 0; file < CARGO_FILES; file++)
		fd_close(&files[file]);
	empty_store();
	return (0);
}

static int
send_as(const char *id, const char *base)
{
	struct courier_job job = { 0 };

	strlcpy(job.id, id, sizeof(job.id));
	strlcpy(job.bases[0], base, sizeof(job.bases[0]));
	return (job_send(&job, &(struct sources){ files }, "record", 6));
}

static int
sweep(void)
{
	return (job_sweep(&(uint64_t){ 0 }));
}

static void
assert_same(int a, int b)
{
	off_t size = lseek(a, 0, SEEK_END);
	char *bytes = xcalloc(2, size);

	assert_int_equal(lseek(b, 0, SEEK_END), size);
	assert_int_equal(read_at(a, bytes, size, 0), 0);
	assert_int_equal(read_at(b, bytes + size, size, 0), 0);
	assert_int_equal(memcmp(bytes, bytes + size, size), 0);
	free(bytes);
}

/* If it can be fetched at all, it must be what files are now. */
static int
fetch(const char *id)
{
	int copies[CARGO_FILES], rv;

	for (enum cargo file = 0; file < CARGO_FILES; file++)
		copies[file] = files[file] != -1 ? memfd_create("copy", 0) : -1;
	rv = job_receive(id, copies);
	for (enum cargo file = 0; file < CARGO_FILES; file++) {
		if (rv == 0 && files[file] != -1)
			assert_same(files[file], copies[file]);
		fd_close(&copies[file]);
	}
	return (rv);
}

static void
a_chain_of_changes_comes_back_and_stays_small(void **state UNUSED)
{
	const char *ids[] = { A, B };

	scribble(CARGO_MEMORY, 0, 1500);
	for (int i = 0; i < 12; i++) {
		scribble(CARGO_MEMORY, random_below(1200), random_below(300));
		scribble(CARGO_DISK, random_below(4000), random_below(3));
		assert_int_equal(send_as(ids[i % 2], ids[(i + 1) % 2]), 0);
		assert_int_equal(job_remove(ids[(i + 1) % 2]), 0);
		assert_int_equal(sweep(), 0);
		assert_int_equal(fetch(ids[i % 2]), 0);
	}
	assert_in_range(count(CHUNKS), 5, 14);
	assert_int_equal(job_remove(B) | sweep(), 0);
	assert_int_equal(nobjects, 0);
}

static void
a_page_in_two_files_is_sent_once(void **state UNUSED)
{
	static char pages[100 * PAGE];

	assert_int_equal(send_as(A, ""), 0);
	scribble(CARGO_MEMORY, 33, 100);
	read_at(files[CARGO_MEMORY], pages, sizeof(pages), 33 * PAGE);
	write_at(files[CARGO_DISK], pages, sizeof(pages), 700 * PAGE);
	bytes_put = 0;
	assert_int_equal(send_as(B, A), 0);
	assert_in_range(bytes_put, sizeof(pages), sizeof(pages) + 2 * PAGE);
	assert_int_equal(fetch(B), 0);
}

static void
a_send_goes_on_from_wherever_it_was_cut_off(void **state UNUSED)
{
	size_t chunks;
	int rv = -1;

	assert_int_equal(send_as(A, ""), 0);
	chunks = count(CHUNKS);
	for (int calls = 0; rv == -1; calls++) {
		empty_store();
		calls_left = calls;
		rv = send_as(A, "");
		calls_left = -1;
		assert_int_equal(sweep(), 0);
		assert_int_equal(fetch(A), count(SNAPSHOTS) == 1 ? 0 : -1);
		assert_int_equal(send_as(A, ""), 0);
		assert_int_equal(count(CHUNKS), chunks);
		assert_int_equal(fetch(A), 0);
	}
}

static void
remove_base_and_sweep(void)
{
	assert_int_equal(bucket_delete(SNAPSHOTS, A), 0);
	for (size_t i = seek(CLAIMS); is_in(i, CLAIMS); i++)
		if (strstr(objects[i].name, A) != NULL)
			bucket_delete("", objects[i].name);
	assert_int_equal(sweep(), 0);
}

static void
take_over_from_base(void)
{
	assert_int_equal(send_as(A, B), 0);
	assert_int_equal(job_remove(B), 0);
}

static void
a_sweep_at_any_point_of_a_send_loses_nothing(void **state UNUSED)
{
	other_node = remove_base_and_sweep;
	for (int calls = 0; calls_to_other == -1; calls++) {
		empty_store();
		assert_int_equal(send_as(A, ""), 0);
		scribble(CARGO_MEMORY, 0, 1);
		calls_to_other = calls;
		assert_int_equal(send_as(B, A), 0);
		if (calls_to_other == -1)
			assert_int_equal(fetch(B), 0);
	}
}

/* But for its generation, the heir would sort before its base. */
static void
a_send_at_any_point_of_a_sweep_loses_nothing(void **state UNUSED)
{
	other_node = take_over_from_base;
	for (int calls = 0; calls_to_other == -1; calls++) {
		empty_store();
		page_size = 1;
		assert_int_equal(send_as("100000000000", ""), 0);
		assert_int_equal(send_as(B, ""), 0);
		calls_to_other = calls;
		assert_int_equal(sweep(), 0);
		if (calls_to_other == -1)
			assert_int_equal(fetch(A), 0);
	}
}

static void
only_an_abandoned_claim_expires(void **state UNUSED)
{
	size_t kept;

	assert_int_equal(send_as(A, ""), 0);
	kept = nobjects;
	calls_left = 6;
	assert_int_equal(send_as(B, ""), -1);
	calls_left = -1;
	now += CLAIM_LIFE;
	assert_int_equal(sweep(), 0);
	assert_true(nobjects > kept + 1);
	now += 1;
	assert_int_equal(sweep(), 0);
	assert_int_equal(nobjects, kept);
	assert_int_equal(fetch(A), 0);

	/* Its sender finds out, and begins again. */
	assert_int_equal(send_as(B, ""), -1);
	assert_int_equal(send_as(B, ""), 0);
	assert_int_equal(fetch(B), 0);
}

static void
assert_refused(int rv, const char *why)
{
	assert_int_equal(rv, -1);
	assert_non_null(strstr(trouble_text(), why));
}

static void
damage_is_named_and_stops_a_sweep(void **state UNUSED)
{
	char name[sizeof(objects->name)];
	struct object *o;
	struct buf swap;
	size_t all;

	assert_int_equal(send_as(A, ""), 0);
	all = nobjects;
	for (o = objects; o < objects + all; o++) {
		o->bytes.data[o->bytes.len - 20] ^= 1;
		strlcpy(name, o->name, sizeof(name));
		assert_refused(
		    is_in(o - objects, CLAIMS) ? sweep() : fetch(A), name);
		while (count(MARKS) > 0)
			bucket_delete("", objects[seek(MARKS)].name);
		o->bytes.data[o->bytes.len - 20] ^= 1;
	}
	seal_init("another", 7);
	assert_refused(fetch(A), "another key");
	assert_refused(sweep(), "another key");
	assert_refused(send_as(A, ""), "another key");
	assert_int_equal(nobjects, all);
	seal_init("a key", 5);

	swap = objects[0].bytes;
	objects[0].bytes = objects[1].bytes;
	objects[1].bytes = swap;
	assert_refused(fetch(A), "is damaged");
}

static void
a_short_listing_deletes_nothing(void **state UNUSED)
{
	static const char *const cases[][2] = { { CLAIMS }, { "-" A "-" },
		{ CLAIMS, SNAPSHOTS }, { SNAPSHOTS } };
	size_t all;

	assert_int_equal(send_as(A, ""), 0);
	all = nobjects;
	now += 2 * CLAIM_LIFE;
	for (size_t i = 0; i < nitems(cases); i++) {
		memcpy(unlisted, cases[i], sizeof(unlisted));
		assert_refused(sweep(), "which exists");
		assert_int_equal(nobjects, all);
	}
	assert_int_equal(fetch(A), 0);
}

static void
sweep_past_the_upload(void)
{
	unlisted[0] = "-" A "-";
	sweep();
	unlisted[0] = NULL;
}

static void
an_upload_that_a_sweep_overlooks_is_not_stored(void **state UNUSED)
{
	calls_left = 6;
	assert_int_equal(send_as(A, ""), -1);
	calls_left = -1;
	assert_true(count(CHUNKS) > 0);
	sweep_past_the_upload();
	assert_refused(send_as(A, ""), "lost a chunk");
	assert_int_equal(send_as(A, ""), 0);
	assert_int_equal(fetch(A), 0);
}

static void
a_snapshot_that_has_lost_its_claim_keeps_its_chunks(void **state UNUSED)
{
	assert_int_equal(send_as(A, ""), 0);
	assert_int_equal(bucket_delete("", objects[seek(CLAIMS)].name), 0);
	assert_int_equal(sweep(), 0);
	assert_int_equal(fetch(A), 0);
}

static void
a_full_store_can_be_swept(void **state UNUSED)
{
	assert_int_equal(send_as(A, ""), 0);
	is_full = 1;
	assert_int_equal(job_remove(A), 0);
	assert_int_equal(sweep(), 0);
	assert_int_equal(nobjects, 0);
}

static void
a_lost_chunk_is_not_inherited(void **state UNUSED)
{
	assert_int_equal(send_as(A, ""), 0);
	assert_int_equal(bucket_delete("", objects[seek(CHUNKS)].name), 0);
	assert_refused(fetch(A), "is missing from the store");
	assert_int_equal(send_as(B, A), 0);
	assert_int_equal(fetch(B), 0);
}

/* It harms the first object's end, or undoes that. */
static void
flip(const char *folder)
{
	struct buf *bytes = &objects[seek(folder)].bytes;

	bytes->data[bytes->len - 20] ^= 1;
}

static uint64_t
survey(void)
{
	uint64_t digest;

	assert_int_equal(job_survey(&digest), 0);
	return (digest);
}

static void
assert_damaged(const char *id, const char *why)
{
	assert_refused(job_check(id, 0), why);
	assert_int_equal(trouble_blamed(), BLAME_DAMAGE);
}

static void
store_and_find_damage(void)
{
	assert_int_equal(send_as(A, ""), 0);
	flip(CHUNKS);
	assert_refused(fetch(A), "its contents have changed");
}

static void
a_damaged_chunk_is_sent_again_for_all_that_share_it(void **state UNUSED)
{
	assert_int_equal(send_as(A, "") | send_as(B, A), 0);
	assert_int_equal(survey(), 0);
	flip(CHUNKS);
	assert_refused(fetch(A), "its contents have changed");
	assert_int_not_equal(survey(), 0);
	assert_damaged(B, "its contents have changed");

	assert_int_equal(send_as(C, B), 0);
	assert_int_equal(job_check(C, 0) | fetch(C), 0);
	bytes_put = 0;
	assert_int_equal(send_as(B, "") | send_as(A, B), 0);
	assert_in_range(bytes_put, 7 * PAGE, 44 * PAGE);
	assert_int_equal(sweep(), 0);
	assert_int_equal(
	    job_check(A, 0) | job_check(B, 0) | fetch(A) | fetch(B), 0);
	assert_int_equal(count(CLAIMS), 3);
	assert_int_equal(survey(), 0);
}

static void
reading_back_finds_damage_and_reads_each_chunk_once(void **state UNUSED)
{
	assert_int_equal(send_as(A, ""), 0);
	assert_int_equal(send_as(B, A), 0);
	chunks_read = 0;
	assert_int_equal(job_check(A, 1) | job_check(B, 1), 0);
	assert_int_equal(chunks_read, count(CHUNKS));

	flip(CHUNKS);
	assert_refused(job_check(A, 2), "its contents have changed");
	assert_int_equal(trouble_blamed(), BLAME_DAMAGE);
	assert_int_equal(send_as(A, ""), 0);
	assert_int_equal(job_check(A, 2) | fetch(A), 0);
}

static void
one_fetch_finds_every_damaged_chunk(void **state UNUSED)
{
	assert_int_equal(send_as(A, ""), 0);
	for (size_t i = seek(CHUNKS); is_in(i, CHUNKS); i++)
		flip(objects[i].name);
	assert_refused(fetch(A), "is damaged");
	assert_int_equal(count(MARKS), count(CHUNKS));
	assert_int_equal(send_as(A, ""), 0);
	assert_int_equal(fetch(A), 0);
}

static void
a_sender_marks_what_it_finds(void **state UNUSED)
{
	assert_int_equal(send_as(A, ""), 0);
	objects[seek(CHUNKS)].bytes.data[40] ^= 1;
	assert_int_equal(send_as(B, A), 0);
	assert_damaged(A, "#index");
	assert_int_equal(job_check(B, 0), 0);
}

static void
a_chunk_that_is_put_right_loses_its_mark(void **state UNUSED)
{
	store_and_find_damage();
	flip(CHUNKS);
	assert_int_equal(job_check(A, 0), 0);
	assert_int_equal(count(MARKS), 0);
}

static void
a_lost_manifest_or_claim_is_sent_again(void **state UNUSED)
{
	assert_int_equal(send_as(A, ""), 0);
	assert_int_equal(bucket_delete("", objects[seek(CLAIMS)].name), 0);
	assert_damaged(A, CLAIMS);
	assert_int_equal(send_as(A, ""), 0);
	flip(SNAPSHOTS);
	assert_damaged(A, SNAPSHOTS A);
	assert_int_equal(send_as(A, ""), 0);
	assert_int_equal(bucket_delete(SNAPSHOTS, A), 0);
	assert_damaged(A, SNAPSHOTS A " is missing");
	assert_int_equal(send_as(A, ""), 0);
	assert_int_equal(sweep(), 0);
	assert_int_equal(fetch(A), 0);
}

static void
files_that_have_changed_mend_nothing(void **state UNUSED)
{
	store_and_find_damage();
	scribble(CARGO_MEMORY, 2, 1);
	bytes_put = 0;
	assert_refused(send_as(A, ""), "have changed too");
	assert_int_equal(bytes_put, 0);
}

static void
mending_goes_on_from_wherever_it_was_cut_off(void **state UNUSED)
{
	for (int calls = 0, rv = -1; rv == -1; calls++) {
		empty_store();
		store_and_find_damage();
		calls_left = calls;
		rv = send_as(A, "");
		calls_left = -1;
		assert_int_equal(sweep(), 0);
		assert_int_equal(send_as(A, ""), 0);
		assert_int_equal(sweep(), 0);
		assert_int_equal(fetch(A), 0);
		assert_int_equal(count(CLAIMS) + count(MARKS), 1);
	}
}

static void
mend_and_sweep(void)
{
	assert_int_equal(send_as(A, ""), 0);
	assert_int_equal(sweep(), 0);
}

static void
a_fetch_goes_on_with_what_was_mended_meanwhile(void **state UNUSED)
{
	store_and_find_damage();
	other_node = mend_and_sweep;
	calls_to_other = 1;
	assert_int_equal(fetch(A), 0);
	assert_int_equal(count(MARKS), 0);
}

static void
mending_at_any_point_of_a_sweep_loses_nothing(void **state UNUSED)
{
	other_node = mend_and_sweep;
	for (int calls = 0; calls_to_other == -1; calls++) {
		empty_store();
		page_size = 1;
		store_and_find_damage();
		calls_to_other = calls;
		assert_int_equal(sweep(), 0);
		if (calls_to_other == -1)
			assert_int_equal(fetch(A), 0);
	}
}

static void
pins_are_known_by_their_contents(void **state UNUSED)
{
	struct offer offers[] = { { 7, files[CARGO_INITRAMFS] },
		{ 8, files[CARGO_KERNEL] } };
	struct courier_found found = {
		{ [CARGO_INITRAMFS] = 7, [CARGO_KERNEL] = 8 }
	};
	struct buf answer = { 0 };

	assert_int_equal(send_as(A, ""), 0);
	assert_int_equal(job_describe(A, offers, 2, &answer), 0);
	assert_int_equal(answer.len, sizeof(found) + 6);
	assert_memory_equal(answer.data, &found, sizeof(found));
	assert_memory_equal(answer.data + sizeof(found), "record", 6);
	buf_free(&answer);
}

/* Bytes that compress well, and are the same in every release. */
static void
fill_as_sample(void)
{
	char page[PAGE];

	for (enum cargo file = 0; file < CARGO_VOLUMES; file++) {
		for (size_t i = 2; i < 10; i++) {
			memset(page, 1 + file * 8 + i % 7, sizeof(page));
			page[i % 7] = 0;
			assert_int_equal(
			    write_at(files[file], page, PAGE, i * PAGE), 0);
		}
	}
	assert_int_equal(ftruncate(files[CARGO_KERNEL], 9 * PAGE + 5), 0);
}

static void
add_sample_record(struct buf *record)
{
	attr_add_string(record, A_TEXT, "{\"format\":1}");
	attr_add_string(record, A_ENV, "A=1");
}

/* Its files are named as the objects, with dots for slashes. */
static int
record_sample(const char *folder)
{
	struct courier_job job = { A, .is_template = 1 };
	struct buf record = { 0 };
	char *path;
	int fd, rv;

	set_up(NULL);
	fill_as_sample();
	add_sample_record(&record);
	rv = mkdir(folder, 0755) |
	    job_send(&job, &(struct sources){ files }, record.data, record.len);
	for (struct object *o = objects; o < objects + nobjects; o++) {
		for (char *p = o->name; (p = strchr(p, '/')) != NULL;)
			*p = '.';
		path = xasprintf("%s/%s", folder, o->name);
		fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
		rv |= write_all(fd, o->bytes.data, o->bytes.len);
		fd_close(&fd);
		free(path);
	}
	buf_free(&record);
	return (rv != 0);
}

static void
load_object(const char *path)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	struct s3_call c;
	ssize_t n;

	bucket_aim(&c, S3_PUT, "", strrchr(path, '/') + 1);
	for (char *p = c.name; (p = strchr(p, '.')) != NULL;)
		*p = '/';
	while ((n = read(fd, buf_reserve(&c.body, PAGE), PAGE)) > 0)
		c.body.len += n;
	assert_int_equal(n | bucket_do(&c), 0);
	close(fd);
}

static void
open_sample(const char *folder)
{
	struct offer kernel = { 8, files[CARGO_KERNEL] };
	struct courier_found found = { { [CARGO_KERNEL] = 8 } };
	struct buf answer = { 0 }, expected = { 0 };
	char *pattern = xasprintf("%s/*", folder);
	size_t chunks;
	glob_t paths;

	empty_store();
	assert_int_equal(glob(pattern, 0, NULL, &paths), 0);
	for (size_t i = 0; i < paths.gl_pathc; i++)
		load_object(paths.gl_pathv[i]);
	chunks = count(CHUNKS);
	now += 2 * CLAIM_LIFE;
	assert_int_equal(sweep(), 0);
	assert_int_equal(job_check(A, 0) | fetch(A), 0);

	buf_add(&expected, &found, sizeof(found));
	add_sample_record(&expected);
	assert_int_equal(job_describe(A, &kernel, 1, &answer), 0);
	assert_int_equal(answer.len, expected.len);
	assert_memory_equal(answer.data, expected.data, expected.len);

	/* Its family, its indexes and their hashes still serve. */
	assert_int_equal(send_as(B, ""), 0);
	assert_int_equal(count(CHUNKS), chunks);
	buf_free(&answer);
	buf_free(&expected);
	globfree(&paths);
	free(pattern);
}

static void
what_earlier_releases_stored_opens(void **state UNUSED)
{
	glob_t samples;

	fill_as_sample();
	assert_int_equal(glob("regress/formats/*/store", 0, NULL, &samples), 0);
	for (size_t i = 0; i < samples.gl_pathc; i++)
		open_sample(samples.gl_pathv[i]);
	globfree(&samples);
}

#define TEST(fn) cmocka_unit_test_setup_teardown(fn, set_up, tear_down)

int
main(int argc, char *argv[])
{
	const struct CMUnitTest tests[] = {
		TEST(a_chain_of_changes_comes_back_and_stays_small),
		TEST(a_page_in_two_files_is_sent_once),
		TEST(a_send_goes_on_from_wherever_it_was_cut_off),
		TEST(a_sweep_at_any_point_of_a_send_loses_nothing),
		TEST(a_send_at_any_point_of_a_sweep_loses_nothing),
		TEST(only_an_abandoned_claim_expires),
		TEST(damage_is_named_and_stops_a_sweep),
		TEST(a_short_listing_deletes_nothing),
		TEST(an_upload_that_a_sweep_overlooks_is_not_stored),
		TEST(a_snapshot_that_has_lost_its_claim_keeps_its_chunks),
		TEST(a_full_store_can_be_swept),
		TEST(a_lost_chunk_is_not_inherited),
		TEST(a_damaged_chunk_is_sent_again_for_all_that_share_it),
		TEST(reading_back_finds_damage_and_reads_each_chunk_once),
		TEST(one_fetch_finds_every_damaged_chunk),
		TEST(a_sender_marks_what_it_finds),
		TEST(a_chunk_that_is_put_right_loses_its_mark),
		TEST(a_lost_manifest_or_claim_is_sent_again),
		TEST(files_that_have_changed_mend_nothing),
		TEST(mending_goes_on_from_wherever_it_was_cut_off),
		TEST(a_fetch_goes_on_with_what_was_mended_meanwhile),
		TEST(mending_at_any_point_of_a_sweep_loses_nothing),
		TEST(pins_are_known_by_their_contents),
		TEST(what_earlier_releases_stored_opens),
	};

	if (argc == 2)
		return (record_sample(argv[1]));
	return (cmocka_run_group_tests(tests, NULL, NULL));
}
