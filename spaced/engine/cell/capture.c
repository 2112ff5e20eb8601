/*
 * Making a snapshot: a layer of what has changed since the cell's base.  No
 * file that a VMM or a drive could write is ever published: the saver copies
 * its bytes to a new one.  As little as can be is done while the guest stands
 * still.
 */

#include <sys/param.h>
#include <sys/stat.h>

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "proto/drive.h"
#include "proto/monitor.h"
#include "core/hostdisk.h"
#include "core/vmmd.h"
#include "snapshot/attachment.h"
#include "snapshot/folder.h"
#include "cell/capture.h"
#include "cell/drive.h"
#include "cell/guest.h"
#include "cell/prepare.h"

#define SLOWEST_SAVE (2 * KIB) /* bytes a millisecond */
#define PAGE	     4096

/* The files of an attachment's top. */
enum { TOP_DATA, TOP_MARKS, TOP_FILES };

struct capture {
	struct cell *cell;
	struct snapshot *snapshot;
	int flags, was_running, has_stopped_it, was_in_doubt;
	size_t step, opened;
	int calls; /* of the present step, that have yet to end */
	int parts[PARTS], views[VIEWS]; /* the cell's own files */
	int tops[VOLUMES_MAX][TOP_FILES];
	size_t tops_opened;
	uint64_t written;     /* of its memory, since it began */
	struct orders orders; /* whose error is the capture's */
	reply_fn *fn;
	void *arg;
};

static void advance(void *, struct reply *);

static void
note_error(struct capture *c, const struct error *error)
{
	error_keep(&c->orders.error, error);
}

static struct orders *
orders(struct capture *c)
{
	c->orders.saver = saver_of(c->cell);
	return (&c->orders);
}

static void
give(struct capture *c, enum saver_file as, int fd)
{
	saver_give(orders(c), as, fcntl(fd, F_DUPFD_CLOEXEC, 0));
}

static int
has_memory(const struct capture *c)
{
	return (!c->snapshot->is_disk_only);
}

/* Of an inspector, only the attachments are wanted. */
static int
has_root(const struct capture *c)
{
	return (!c->cell->machine.is_inspector);
}

/* Firecracker writes its memory to a file, and only when it is asked to. */
static int
is_dumped(const struct capture *c)
{
	return (has_memory(c) && c->cell->driver == DRIVER_FIRECRACKER);
}

/* A restored QEMU's changes are read from its memory. */
static int
is_peeked(const struct capture *c)
{
	return (
	    has_memory(c) && c->cell->mode == CELL_RESTORE && !is_dumped(c));
}

/* The memory of a VM that was booted has nothing in common with its base's. */
static int
has_base_memory(const struct cell *cell)
{
	return (cell->mode == CELL_RESTORE ||
	    (cell->base != NULL && cell->base->cell == cell->serial));
}

/* Of the file that a restored VMM maps. */
static uint64_t
memory_inode(struct capture *c)
{
	struct stat st = { .st_ino = DRIVE_INODE };

	if (!cell_is_paged(c->cell) &&
	    layer_stat(c->cell->snapshot->layer, part_name(PART_MEMORY), &st) ==
		-1)
		note_error(c, error_new(ERROR_FAILED, "%s", strerror(errno)));
	return (st.st_ino);
}

/*
 * How many of the highest layers hold only pages that this restored VM wrote.
 * A merged layer that reaches beneath its snapshot's has others too.
 */
static uint64_t
own_layers(const struct cell *cell)
{
	const struct layer *l = cell->base;
	uint64_t n = 0;

	for (; l->cell == cell->serial && l->base != NULL; l = l->base, n++)
		if (l->base->cell != cell->serial &&
		    l->base != cell->snapshot->layer)
			break;
	return (n);
}

static void
copy_memory(struct capture *c)
{
	struct saver_job job = saver_job_for(
	    c->snapshot, c->snapshot->layer, PART_MEMORY);
	struct layer *l = c->snapshot->layer;

	give(c, SAVER_SOURCE, c->parts[PART_STATE]);
	saver_give_new(orders(c), l, PART_STATE);
	saver_job(orders(c), SAVER_COPY,
	    saver_job_for(c->snapshot, c->snapshot->layer, PART_STATE));

	saver_give_stack(
	    orders(c), layer_beneath(l, PART_MEMORY), NULL, PART_MEMORY);
	saver_give_new(orders(c), l, PART_MEMORY);
	if (c->was_in_doubt)
		job.flags |= SAVER_IN_DOUBT;
	if (!is_peeked(c)) {
		if (!is_dumped(c))
			job.flags |= SAVER_WHOLE;
		give(c, SAVER_SOURCE, c->parts[PART_MEMORY]);
		saver_job(orders(c), SAVER_SCAN, job);
		return;
	}
	give(c, SAVER_SOURCE, c->views[VIEW_MEM]);
	give(c, SAVER_MAPS, c->views[VIEW_MAPS]);
	give(c, SAVER_PAGEMAP, c->views[VIEW_PAGEMAP]);
	give(c, SAVER_CLEAR_REFS, c->views[VIEW_CLEAR_REFS]);
	job.inode = memory_inode(c);
	job.own_layers = own_layers(c->cell);
	saver_job(orders(c), SAVER_PEEK, job);
}

/* s is the snapshot, or the contents of one of its attachments. */
static void
copy_top(struct capture *c, struct snapshot *s, int data, int marks)
{
	give(c, SAVER_SOURCE, data);
	give(c, SAVER_MARKS, marks);
	saver_give_stack(orders(c), s->layer->base, NULL, PART_DISK);
	saver_give_new(orders(c), s->layer, PART_DISK);
	saver_job(orders(c), SAVER_SCAN, saver_job_for(s, s->layer, PART_DISK));
}

static size_t
nattached(const struct capture *c)
{
	return (c->snapshot->machine.nattached);
}

/* The steps.  Each returns how many calls it made that end in advance(). */

static int
await_drives(struct capture *c)
{
	return (drives_await(c->cell, advance, c));
}

/* The cell's files are numbered: its parts, and then its VMM's views. */
static int
is_source(const struct capture *c, size_t n)
{
	if (n == PART_MEMORY)
		return (has_memory(c) && !is_peeked(c));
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
	note_error(c, reply->error);
	if (c->opened == PARTS + VIEWS)
		advance(c, reply);
}

static int
open_sources(struct capture *c)
{
	for (size_t n = 0; n < PARTS + VIEWS; n++) {
		if (is_source(c, n) && n < PARTS)
			call_open(c->cell, n, n == PART_MEMORY && is_dumped(c),
			    on_opened, c);
		else if (is_source(c, n))
			call_peek(c->cell, n - PARTS, on_opened, c);
	}

	/* The saver starts meanwhile, and not while the guest stands still. */
	saver_of(c->cell);
	return (1);
}

static void
on_top_opened(void *arg, struct reply *reply)
{
	struct capture *c = arg;
	size_t n = c->tops_opened++;

	c->tops[n / TOP_FILES][n % TOP_FILES] = reply->fd;
	reply->fd = -1;
	advance(c, reply);
}

static int
open_tops(struct capture *c)
{
	struct vmmd_open what = { 0 };

	for (size_t n = 0; n < nattached(c) * TOP_FILES; n++) {
		what.part = n % TOP_FILES == TOP_DATA ? PART_DISK : PART_MARKS;
		what.drive = ATTACHMENT_DRIVE(n / TOP_FILES);
		call_vmmd(
		    c->cell, VMMD_OPEN, &what, sizeof(what), on_top_opened, c);
	}
	return (nattached(c) * TOP_FILES);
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
	const struct cell *cell = c->cell;
	uint64_t dumped = 0, tops = occupied(c->parts[PART_DISK]);

	for (size_t i = 0; i < nattached(c); i++)
		tops += occupied(c->tops[i][TOP_DATA]);
	c->written = is_dumped(c) || is_peeked(c) ?
	    private_memory(c) :
	    occupied(c->parts[PART_MEMORY]);
	if (is_dumped(c)) {
		dumped = cell->save_in_doubt ? cell->machine.memory :
					       c->written;
		dumped -= MIN(dumped, occupied(c->parts[PART_MEMORY]));
	}
	if (cell->damage != NULL)
		note_error(c, error_new(ERROR_DAMAGED, "%s", cell->damage));
	note_error(c,
	    hostdisk_lacks(dumped + tops + c->written -
		MIN(c->written, cell->memory_saved)));
	return (0);
}

/* What it inherits is as sound as it was there. */
static void
make_root_layer(struct capture *c)
{
	struct snapshot *s = c->snapshot;
	struct layer *l, *beneath;

	l = s->layer = snapshot_new_layer(s, s->id, c->cell->base);
	l->memory = !has_memory(c)   ? MEMORY_NONE :
	    has_base_memory(c->cell) ? MEMORY_CHANGES :
				       MEMORY_WHOLE;
	for (enum part part = 0; part < LAYERED; part++)
		l->verified[part] = (beneath = layer_beneath(l, part)) ==
			NULL ||
		    beneath->verified[part];
}

static int
make_layers(struct capture *c)
{
	struct snapshot *s;

	if (has_root(c))
		make_root_layer(c);
	for (size_t i = 0; i < nattached(c); i++) {
		s = attachment_renew(c->snapshot, i);
		s->layer = snapshot_new_layer(s, s->id, c->cell->attached[i]);
	}
	return (0);
}

/* A snapshot that is kept without memory would lose what is only there. */
static int
needs_flush(const struct capture *c)
{
	return (!has_memory(c) && c->snapshot->kind != SNAPSHOT_TEMPORARY);
}

static void
on_stopped(void *arg, struct reply *reply)
{
	if (reply->error == NULL && reply->status != 1 && needs_flush(arg))
		reply->error = error_new(ERROR_TIMEOUT,
		    "its guest did not flush its disk, so its memory is needed "
		    "too");
	advance(arg, reply);
}

/* Even a temporary snapshot's attachments may be used without its memory. */
static int
stop(struct capture *c)
{
	if (guest_is_unflushed(c->cell) && needs_flush(c))
		note_error(c,
		    error_new(ERROR_WRONG_STATE,
			"it was stopped before it could flush its disk; resume "
			"it first, or keep its memory too"));
	else if ((c->has_stopped_it = c->was_running))
		guest_pause(c->cell,
		    c->snapshot->kind != SNAPSHOT_TEMPORARY ||
			    nattached(c) > 0 ||
			    (c->flags & (CAPTURE_DISKS | CAPTURE_FLUSH)) ?
			GUEST_SYNC :
			0,
		    on_stopped, c);
	return (c->has_stopped_it);
}

static int
save_devices(struct capture *c)
{
	struct cell *cell = c->cell;
	struct monitor_save save = { 0, cell->save_in_doubt };

	if (!has_memory(c))
		return (0);
	if (is_dumped(c))
		save.wait = (cell->machine.memory + cell->disk_used) /
		    SLOWEST_SAVE;
	c->snapshot->frozen = cell->frozen;
	c->snapshot->ca = cell->ca;
	c->snapshot->ca_in_doubt = cell->ca_in_doubt;
	c->snapshot->machine.lacks_balloon = cell->machine.lacks_balloon;
	c->was_in_doubt = cell->save_in_doubt;
	cell->save_in_doubt = 1;
	call_monitor(cell, MONITOR_SAVE, &save, sizeof(save),
	    DRIVE_WAIT + save.wait, advance, c);
	return (1);
}

/* A dump is kept, and added to, until a layer has what is in it. */
static int
copy_parts(struct capture *c)
{
	c->snapshot->is_unflushed = guest_is_unflushed(c->cell);
	if (has_root(c))
		copy_top(
		    c, c->snapshot, c->parts[PART_DISK], c->parts[PART_MARKS]);
	for (size_t i = 0; i < nattached(c); i++)
		copy_top(c, c->snapshot->contents[i], c->tops[i][TOP_DATA],
		    c->tops[i][TOP_MARKS]);
	if (is_dumped(c))
		c->cell->save_in_doubt = 0;
	else if (has_memory(c))
		copy_memory(c);
	saver_report(c->cell, advance, c);
	return (1);
}

static int
resume(struct capture *c)
{
	if (!c->has_stopped_it ||
	    ((c->flags & CAPTURE_LAST) && !c->orders.error))
		return (0);
	c->has_stopped_it = 0;
	guest_resume(c->cell, advance, c);
	return (1);
}

/*
 * The guest resumes meanwhile.  The drive is to rest on any layer's disk, so
 * that is always synced.
 */
static int
seal(struct capture *c)
{
	struct layer *top = c->snapshot->layer, *l;

	if (is_dumped(c))
		copy_memory(c);
	if (has_root(c))
		saver_sync_part(orders(c), top, PART_DISK);
	if (has_memory(c) && c->snapshot->kind != SNAPSHOT_TEMPORARY) {
		saver_sync_part(orders(c), top, PART_STATE);
		for (l = top; l != NULL; l = layer_beneath(l, PART_MEMORY))
			if (!l->is_synced)
				saver_sync_part(orders(c), l, PART_MEMORY);
	}
	if (has_root(c))
		saver_sync_folders(orders(c), top);
	for (size_t i = 0; i < nattached(c); i++) {
		l = c->snapshot->contents[i]->layer;
		saver_sync_part(orders(c), l, PART_DISK);
		saver_sync_folders(orders(c), l);
	}
	saver_report(c->cell, advance, c);
	return (1 + resume(c));
}

static int
merge_if_deep(struct capture *c, struct snapshot *s)
{
	layer_measure(s->layer);
	if (!prepare_is_needed(s, 0))
		return (0);
	prepare(s, 0, call_redeem, call_ticket(c->cell, advance, c));
	return (1);
}

static int
merge(struct capture *c)
{
	struct layer *l = c->snapshot->layer;
	int calls = 0;

	for (; l != NULL && c->snapshot->kind != SNAPSHOT_TEMPORARY;
	     l = layer_beneath(l, PART_MEMORY))
		l->is_synced = 1;
	for (size_t i = 0; i < nattached(c); i++)
		calls += merge_if_deep(c, c->snapshot->contents[i]);
	return (has_root(c) ? calls + merge_if_deep(c, c->snapshot) : calls);
}

/* Record the layer as the next after base for that drive, unless c has failed.
 */
static void
rebase(struct capture *c, unsigned int drive, const struct layer *base,
    struct layer *l)
{
	if (c->orders.error != NULL)
		return;
	l->cell = cell_drive_serial(c->cell->serial, drive);
	l->sequence = base != NULL ? base->sequence + 1 : 1;
	note_error(c, layer_record(l));
	if (c->orders.error != NULL)
		l->cell = 0;
	else
		drive_set_base(c->cell, drive, l);
}

/* The cell's next memory must rest on its last, so only that moves the base. */
static int
publish(struct capture *c)
{
	struct cell *cell = c->cell;
	struct snapshot *s = c->snapshot;
	struct layer *l = s->layer;

	if (has_memory(c))
		note_error(c, folder_hash_state(s, &s->state_hash));
	for (size_t i = 0; i < nattached(c); i++)
		rebase(c, ATTACHMENT_DRIVE(i), cell->attached[i],
		    s->contents[i]->layer);
	if (has_memory(c))
		rebase(c, PART_DISK, cell->base, l);
	if (c->orders.error != NULL || !has_root(c))
		return (0);
	if (has_memory(c)) {
		cell->save_in_doubt = 0;
		cell->memory_saved = c->written;
	}
	s->size = l->size;
	note_error(c, snapshot_publish(s));
	return (0);
}

static int
empty_dump(struct capture *c)
{
	if (!is_dumped(c) || (c->flags & CAPTURE_LAST))
		return (0);
	give(c, SAVER_TARGET, c->parts[PART_MEMORY]);
	saver_job(orders(c), SAVER_EMPTY,
	    saver_job_for(c->snapshot, c->snapshot->layer, PART_MEMORY));
	saver_report(c->cell, advance, c);
	return (1);
}

static void
finish(struct capture *c)
{
	saver_dismiss(c->cell);
	for (enum part part = 0; part < PARTS; part++)
		fd_close(&c->parts[part]);
	for (enum vmm_view view = 0; view < VIEWS; view++)
		fd_close(&c->views[view]);
	for (size_t n = 0; n < c->tops_opened; n++)
		fd_close(&c->tops[n / TOP_FILES][n % TOP_FILES]);
	c->fn(c->arg, &(struct reply){ c->orders.error, .fd = -1 });
	free(c->orders.error);
	free(c);
}

static void
advance(void *arg, struct reply *reply)
{
	static int (*const steps[])(struct capture *) = { await_drives,
		open_sources, open_tops, check_space, make_layers, stop,
		save_devices, copy_parts, seal, merge, publish, empty_dump };
	struct capture *c = arg;

	note_error(c, reply->error);
	if (--c->calls > 0)
		return;
	while (c->orders.error == NULL && c->step < nitems(steps))
		if ((c->calls = steps[c->step++](c)) > 0)
			return;
	if (c->cell->state != CELL_READY || !resume(c))
		finish(c);
}

void
capture(struct cell *cell, struct snapshot *snapshot, int flags, reply_fn *fn,
    void *arg)
{
	struct capture *c = xcalloc(1, sizeof(*c));

	*c = (struct capture){ cell, snapshot, flags, !cell->paused,
		.parts = { -1, -1, -1, -1 }, { -1, -1, -1, -1, -1 }, .fn = fn,
		arg };
	snapshot->is_disk_only = (flags & CAPTURE_DISKS) != 0;
	advance(c, &(struct reply){ 0 });
}

void
capture_commit(struct cell *cell, reply_fn *fn, void *arg)
{
	vmmd_sync_database(call_redeem, call_ticket(cell, fn, arg));
}
