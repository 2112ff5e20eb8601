/*
 * Making a snapshot.  No file that a VMM could write is ever published: the
 * saver copies its bytes to a new one.  As little as can be is done while the
 * guest stands still.
 */

#include <sys/param.h>
#include <sys/stat.h>

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "proto/monitor.h"
#include "core/db.h"
#include "core/hostdisk.h"
#include "snapshot/folder.h"
#include "cell/capture.h"
#include "cell/guest.h"

#define SLOWEST_SAVE (2 * KIB) /* bytes a millisecond */
#define PAGE	     4096

struct capture {
	struct cell *cell;
	struct snapshot *snapshot;
	struct snapshot *previous; /* the most like it; NULL for a template's */
	int flags, was_running, has_stopped_it;
	size_t step, opened;
	int parts[PARTS], views[VIEWS]; /* the cell's own files */
	int targets[PARTS], sums[PARTS];
	struct error *error; /* the first */
	reply_fn *fn;
	void *arg;
};

static void advance(void *, struct reply *);

static int
checked(struct capture *c, int fd)
{
	if (fd == -1)
		error_keep(
		    &c->error, error_new(ERROR_FAILED, "%s", strerror(errno)));
	return (fd);
}

static int
copy_of(struct capture *c, int fd)
{
	return (checked(c, fcntl(fd, F_DUPFD_CLOEXEC, 0)));
}

static int
file_of(struct capture *c, struct snapshot *s, const char *file)
{
	return (checked(c, folder_open(s, file, O_RDONLY)));
}

static int
new_file(struct capture *c, const char *file)
{
	return (checked(
	    c, folder_open(c->snapshot, file, O_RDWR | O_CREAT | O_EXCL)));
}

static uint64_t
size_of(const struct capture *c, enum part part)
{
	const struct machine *m = &c->cell->machine;

	return ((const uint64_t[PARTS]){ m->disk, m->memory, STATE_MAX }[part]);
}

/* Of a restored cell's memory, only what has changed is saved. */
static int
is_patched(const struct capture *c)
{
	return (c->cell->mode == CELL_RESTORE);
}

/* Firecracker writes its memory to a file, and only when it is asked to. */
static int
is_dumped(const struct capture *c)
{
	return (c->cell->driver == DRIVER_FIRECRACKER);
}

/* QEMU's changes are read from its memory. */
static int
is_peeked(const struct capture *c)
{
	return (is_patched(c) && !is_dumped(c));
}

static void
copy(struct capture *c, enum part part, int source)
{
	saver_give(c->cell, SAVER_SOURCE, source);
	saver_give(c->cell, SAVER_TARGET, copy_of(c, c->targets[part]));
	saver_job(c->cell, SAVER_COPY, size_of(c, part));
}

static void
sum(struct capture *c, enum part part, struct snapshot *old)
{
	saver_give(c->cell, SAVER_TARGET, copy_of(c, c->targets[part]));
	saver_give(c->cell, SAVER_SUMS, copy_of(c, c->sums[part]));
	if (old != NULL) {
		saver_give(
		    c->cell, SAVER_OLD, file_of(c, old, part_name(part)));
		saver_give(
		    c->cell, SAVER_OLD_SUMS, file_of(c, old, sums_name(part)));
	}
	saver_job(c->cell, SAVER_SUM, size_of(c, part));
}

static void
patch_memory(struct capture *c)
{
	struct cell *cell = c->cell;

	saver_give(cell, SAVER_TARGET, copy_of(c, c->targets[PART_MEMORY]));
	saver_give(cell, SAVER_SUMS, copy_of(c, c->sums[PART_MEMORY]));
	saver_give(cell, SAVER_OLD_SUMS,
	    file_of(c, c->previous, sums_name(PART_MEMORY)));
	if (!is_peeked(c)) {
		saver_give(
		    cell, SAVER_SOURCE, copy_of(c, c->parts[PART_MEMORY]));
		saver_job(cell, SAVER_MERGE, size_of(c, PART_MEMORY));
		return;
	}
	saver_give(cell, SAVER_SOURCE, copy_of(c, c->views[VIEW_MEM]));
	saver_give(cell, SAVER_MAPS, copy_of(c, c->views[VIEW_MAPS]));
	saver_give(cell, SAVER_PAGEMAP, copy_of(c, c->views[VIEW_PAGEMAP]));
	saver_give(cell, SAVER_OLD,
	    file_of(c, cell->snapshot, part_name(PART_MEMORY)));
	saver_job(cell, SAVER_PATCH, size_of(c, PART_MEMORY));
}

/* The steps.  Each returns whether it made a call that ends in advance(). */

/* The cell's files are numbered: its parts, and then its VMM's views. */
static int
is_source(const struct capture *c, size_t n)
{
	if (n == PART_MEMORY)
		return (!is_peeked(c));
	return (n < PARTS || n == PARTS + VIEW_STATM || is_peeked(c));
}

static void
on_opened(void *arg, struct reply *reply)
{
	struct capture *c = arg;
	size_t n = c->opened++;

	while (!is_source(c, n))
		n = c->opened++;
	*(n < PARTS ? &c->parts[n] : &c->views[n - PARTS]) = reply->fd;
	reply->fd = -1;
	error_keep(&c->error, reply->error);
	if (c->opened == PARTS + VIEWS)
		advance(c, reply);
}

static int
open_sources(struct capture *c)
{
	for (size_t n = 0; n < PARTS + VIEWS; n++) {
		if (is_source(c, n) && n < PARTS)
			call_open(c->cell, n, 0, on_opened, c);
		else if (is_source(c, n))
			call_peek(c->cell, n - PARTS, on_opened, c);
	}
	return (1);
}

static uint64_t
occupied(int fd)
{
	struct stat st;

	return (fstat(fd, &st) == 0 ? (uint64_t)st.st_blocks * 512 : 0);
}

/* The VMM's own pages, which include all that its guest has written. */
static uint64_t
private_memory(const struct capture *c)
{
	unsigned long long resident, shared;
	char text[128] = "", *p;

	if (read(c->views[VIEW_STATM], text, sizeof(text) - 1) <= 0 ||
	    (p = strchr(text, ' ')) == NULL)
		return (0);
	resident = strtoull(p, &p, 10);
	shared = strtoull(p, NULL, 10);
	return (MIN((resident - shared) * PAGE, c->cell->machine.memory));
}

/* An estimate.  The saver stops at the reserve if it proves too low. */
static int
check_space(struct capture *c)
{
	uint64_t memory = c->cell->machine.memory, changed = private_memory(c);
	uint64_t copied = occupied(c->parts[PART_DISK]), dumped = 0;

	if (is_dumped(c)) {
		dumped = c->cell->save_in_doubt ? memory : changed;
		dumped -= MIN(dumped, occupied(c->parts[PART_MEMORY]));
	} else if (!is_patched(c))
		changed = occupied(c->parts[PART_MEMORY]);
	if (is_patched(c))
		copied += MIN(memory - changed,
		    c->previous->size - c->previous->disk_size);
	error_keep(&c->error,
	    hostdisk_lacks(dumped + changed + hostdisk_copy_size(copied)));
	return (0);
}

static int
prepare(struct capture *c)
{
	for (enum part part = 0; part < PARTS; part++) {
		c->targets[part] = new_file(c, part_name(part));
		if (part != PART_STATE)
			c->sums[part] = new_file(c, sums_name(part));
	}
	if (is_patched(c))
		copy(c, PART_MEMORY,
		    file_of(c, c->previous, part_name(PART_MEMORY)));
	saver_report(c->cell, advance, c);
	return (1);
}

static int
stop(struct capture *c)
{
	if ((c->has_stopped_it = c->was_running))
		guest_pause(c->cell,
		    c->snapshot->kind != SNAPSHOT_TEMPORARY ? GUEST_SYNC : 0,
		    advance, c);
	return (c->was_running);
}

static int
save_devices(struct capture *c)
{
	struct cell *cell = c->cell;
	struct monitor_save save = { 0, cell->save_in_doubt };

	if (is_dumped(c))
		save.wait = (cell->machine.memory + cell->disk_used) /
		    SLOWEST_SAVE;
	c->snapshot->frozen = cell->frozen;
	c->snapshot->ca = cell->ca;
	cell->save_in_doubt = 1;
	call_monitor(cell, MONITOR_SAVE, &save, sizeof(save),
	    DRIVE_WAIT + save.wait, advance, c);
	return (1);
}

static void
copy_memory(struct capture *c)
{
	copy(c, PART_STATE, copy_of(c, c->parts[PART_STATE]));
	if (is_patched(c))
		patch_memory(c);
	else
		copy(c, PART_MEMORY, copy_of(c, c->parts[PART_MEMORY]));
}

static int
copy_parts(struct capture *c)
{
	c->cell->save_in_doubt = 0;
	copy(c, PART_DISK, copy_of(c, c->parts[PART_DISK]));
	if (!is_dumped(c))
		copy_memory(c);
	saver_report(c->cell, advance, c);
	return (1);
}

static int
resume(struct capture *c)
{
	if (!c->has_stopped_it || ((c->flags & CAPTURE_LAST) && !c->error))
		return (0);
	c->has_stopped_it = 0;
	guest_resume(c->cell, advance, c);
	return (1);
}

/* The saver fails if it is given no file. */
static void
sync_all_but_memory(struct cell *cell, struct snapshot *s)
{
	const char *files[] = { part_name(PART_DISK), sums_name(PART_DISK),
		sums_name(PART_MEMORY), part_name(PART_STATE), ".", "..",
		"../.." };

	for (size_t i = 0; i < nitems(files); i++)
		saver_sync(cell, folder_open(s, files[i], O_RDONLY));
}

static int
seal(struct capture *c)
{
	if (is_dumped(c))
		copy_memory(c);
	sum(c, PART_DISK, c->previous);
	if (!is_patched(c))
		sum(c, PART_MEMORY, NULL);
	if (c->snapshot->kind != SNAPSHOT_TEMPORARY) {
		saver_sync(c->cell, copy_of(c, c->targets[PART_MEMORY]));
		sync_all_but_memory(c->cell, c->snapshot);
	}
	saver_report(c->cell, advance, c);
	return (1);
}

static int
publish(struct capture *c)
{
	struct snapshot *s = c->snapshot;
	const struct error *error;

	/* What it inherits is as sound as it was there. */
	for (enum part part = 0; part < PARTS; part++)
		s->verified[part] = c->previous == NULL ||
		    c->previous->verified[part] ||
		    (part == PART_MEMORY && !is_patched(c));
	s->cell = c->cell->serial;
	if ((error = folder_measure(s)) == NULL)
		error = snapshot_publish(s);
	error_keep(&c->error, error);
	return (0);
}

static void
finish(struct capture *c)
{
	saver_dismiss(c->cell);
	for (enum part part = 0; part < PARTS; part++) {
		fd_close(&c->parts[part]);
		fd_close(&c->targets[part]);
		fd_close(&c->sums[part]);
	}
	for (enum vmm_view view = 0; view < VIEWS; view++)
		fd_close(&c->views[view]);
	snapshot_release(c->previous);
	c->fn(c->arg, &(struct reply){ c->error, .fd = -1 });
	free(c->error);
	free(c);
}

static void
advance(void *arg, struct reply *reply)
{
	static int (*const steps[])(struct capture *) = { open_sources,
		check_space, prepare, stop, save_devices, copy_parts, resume,
		seal, publish };
	struct capture *c = arg;

	error_keep(&c->error, reply->error);
	while (c->error == NULL && c->step < nitems(steps))
		if (steps[c->step++](c))
			return;
	if (c->cell->state != CELL_READY || !resume(c))
		finish(c);
}

static struct snapshot *
most_alike(const struct cell *cell)
{
	struct snapshot *s;

	TAILQ_FOREACH_REVERSE(s, &snapshots, snapshots, entry)
		if (s->published && s->cell == cell->serial)
			return (s);
	if (cell->mode == CELL_FRESH || cell->snapshot->is_disk_only)
		return (NULL);
	return (cell->snapshot);
}

void
capture(struct cell *cell, struct snapshot *snapshot, int flags, reply_fn *fn,
    void *arg)
{
	struct capture *c = xcalloc(1, sizeof(*c));

	*c = (struct capture){ cell, snapshot, .flags = flags, !cell->paused,
		.parts = { -1, -1, -1 }, { -1, -1, -1, -1 }, { -1, -1, -1 },
		{ -1, -1, -1 }, NULL, fn, arg };
	snapshot_replace(&c->previous, most_alike(cell));
	advance(c, &(struct reply){ 0 });
}

void
capture_commit(struct cell *cell, reply_fn *fn, void *arg)
{
	/*
	 * It holds every sandbox's records, and in this mode can be synced but
	 * neither read nor written.  Given no file, the saver fails.
	 */
	saver_sync(cell, open(DB_JOURNAL, O_ACCMODE | O_CLOEXEC));
	saver_report(cell, fn, arg);
}

void
capture_commit_disk(
    struct cell *cell, struct snapshot *snapshot, reply_fn *fn, void *arg)
{
	sync_all_but_memory(cell, snapshot);
	capture_commit(cell, fn, arg);
}
