/*
 * Appending to the log.  Unprivileged; holds the log and the head file.
 *
 * The head file never runs ahead of what is on the disk, so a log that falls
 * short of it was cut, not lost in a crash.  The chain always goes on from the
 * head, never from a log that disagrees with it, so that damage stays visible.
 */

#include <sys/param.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "head.h"
#include "writer.h"

#define BACKLOG_MAX (4 * MIB)
#define BATCH_MAX   (64 * KIB)
#define RESERVE_MAX (512 * KIB) /* or a quarter of a tiny file system */
#define MEASURE_MS  100
#define SYNC_MS	    1000
#define RETRY_MS    250

static const struct writer_ops *ops;
static struct logfile *file;
static int head_fd = -1;
static struct event *flush_event, *sync_timer;

static struct link written; /* the last line in a file */
static struct link sealed;  /* the last line in the backlog */
static struct buf backlog;
static uint64_t lost;	   /* events for which the backlog had no room */
static off_t written_size; /* where our last write left the file */
static uint64_t synced;	   /* the last line that is known to be on the disk */
static uint64_t room;	   /* as writer_room(), if there were no backlog */
static int64_t measured;   /* when, or 0 if the file has changed since */
static uint64_t rotations; /* and truncations of earlier files */
static int sync_error;
static char trouble[256];

static void
on_flush(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	writer_flush();
}

/* An event about the log itself. */
static void
note(const char *name, const char *reason, uint64_t count)
{
	json_t *event;

	if ((event = json_pack("{ss sn ss sI}", "event", name, "uid", "reason",
		 reason, "count", (json_int_t)count)) == NULL)
		fatalx("out of memory");
	log_warnx("%s (%" PRIu64 ")", reason, count);
	line_format(&backlog, &sealed, wall_ms(), event);
	json_decref(event);
}

/*
 * Make what was written durable, and then say so in the head file.  The kernel
 * may drop what it failed to write, so a later success does not vouch for that.
 */
static void
checkpoint(void)
{
	struct head head = { written, file->first, written_size };
	int had_failed = sync_error != 0;

	event_del(sync_timer);
	if ((sync_error = fdatasync(file->fd) == -1 ? errno : 0) != 0) {
		if (!had_failed)
			note("unsynced",
			    "the disk failed, and may have lost the last lines",
			    written.seq - synced);
		loop_add(sync_timer, RETRY_MS);
		return;
	}
	synced = written.seq;
	if (head_write(head_fd, &head) == -1)
		log_warn("cannot write audit.head");
}

static void
on_sync(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	checkpoint();
	writer_flush();
}

/* After someone else's change, our next line must still begin a line. */
static int
end_line(void)
{
	char last = '\n';

	if (file->size > 0 && pread(file->fd, &last, 1, file->size - 1) == -1)
		return (-1);
	if (last != '\n') {
		if (write_all(file->fd, "\n", 1) == -1)
			return (-1);
		file->size++;
	}
	return (0);
}

/* Take the whole lines among the first len bytes off the backlog. */
static size_t
retire(size_t len)
{
	const char *text = (const char *)backlog.data, *end, *start;
	struct line line;

	if ((end = memrchr(text, '\n', len)) == NULL)
		return (0);
	start = memrchr(text, '\n', end - text);
	start = start != NULL ? start + 1 : text;
	if (line_parse(&line, start, end + 1 - start) == -1)
		fatalx("made a line that cannot be read");
	written = link_after(&line);
	buf_drop(&backlog, end + 1 - text);
	return (end + 1 - text);
}

/* Returns why some of the backlog is left, or NULL. */
static const char *
write_backlog(void)
{
	const char *why = NULL;
	size_t done = 0, whole;
	ssize_t n;

	if (logfile_measure(file) == -1)
		return ("it was deleted or replaced; run spacectl reload");
	if (backlog.len == 0)
		return (NULL);
	if (file->size != written_size && end_line() == -1)
		return (strerror(errno));
	for (; done < backlog.len; done += n)
		if ((n = write(file->fd, backlog.data + done,
			 backlog.len - done)) == -1) {
			why = strerror(errno);
			break;
		}
	whole = retire(done);
	written_size = file->size += whole;
	measured = 0;

	/* The rest of that line may go to another file. */
	if (whole < done && ftruncate(file->fd, file->size) == -1)
		log_warn("cannot take half a line out of the audit log");
	if (whole > 0) {
		if (!evtimer_pending(sync_timer, NULL))
			loop_add(sync_timer, SYNC_MS);
		ops->grew();
	}
	return (why);
}

static void
set_trouble(const char *why)
{
	char text[sizeof(trouble)] = "";

	if (why != NULL)
		snprintf(
		    text, sizeof(text), "cannot write the audit log: %s", why);
	if (strcmp(text, trouble) == 0)
		return;
	memcpy(trouble, text, sizeof(trouble));
	if (why != NULL)
		log_warnx("%s", trouble);
	else
		log_info("the audit log can be written again");
	ops->health();
}

void
writer_flush(void)
{
	const char *why;

	event_del(flush_event);
	if ((why = write_backlog()) == NULL && lost > 0) {
		note("lost", "events were lost while the log was unwritable",
		    lost);
		lost = 0;
		why = write_backlog();
	}
	if (why == NULL && sync_error != 0)
		why = strerror(sync_error);
	if (why != NULL)
		loop_add(flush_event, RETRY_MS);
	else if (backlog.size > 4 * BATCH_MAX)
		buf_free(&backlog);
	set_trouble(why);
}

size_t
writer_add_members(const struct buf *members)
{
	size_t before = backlog.len, len;

	if (backlog.len >= BACKLOG_MAX || lost > 0)
		lost++;
	else
		line_seal(&backlog, &sealed, wall_ms(), members);
	len = backlog.len - before;
	if (trouble[0] != '\0')
		return (len);
	if (backlog.len >= BATCH_MAX)
		writer_flush();
	else
		event_active(flush_event, EV_TIMEOUT, 0);
	return (len);
}

void
writer_add(json_t *event)
{
	struct buf members = { 0 };

	line_members(&members, event);
	json_decref(event);
	writer_add_members(&members);
	buf_free(&members);
}

int
writer_is_crowded(void)
{
	return (backlog.len >= BACKLOG_MAX / 2 || lost > 0);
}

static uint64_t
measure_room(void)
{
	uint64_t available, reserve;
	struct statfs fs;

	/* Some file systems have no size. */
	if (fstatfs(file->fd, &fs) == -1 || fs.f_blocks == 0)
		return (INT64_MAX);
	available = fs.f_bavail * fs.f_frsize;
	reserve = MIN(fs.f_blocks * fs.f_frsize / 4, RESERVE_MAX);
	return (available - MIN(available, reserve));
}

uint64_t
writer_room(void)
{
	int64_t now = monotonic_ms();

	if (now - measured >= MEASURE_MS) {
		logfile_measure(file);
		room = measure_room();
		measured = now;
	}
	return (room - MIN(room, backlog.len));
}

uint64_t
writer_generation(void)
{
	return (rotations + file->shrunk);
}

struct recovery {
	int headless; /* so the log's own word is all there is */
	size_t torn;
};

static int
recover_line(void *arg, const char *text, size_t len)
{
	struct recovery *r = arg;
	struct line line;

	if (text[len - 1] != '\n') {
		r->torn = len;
		return (len < AUDIT_LINES_MAX || !r->headless);
	}
	if (line_parse(&line, text, len) == -1 || !line_is_intact(&line) ||
	    (!r->headless && !line_follows(&line, &written)))
		return (!r->headless);
	if (file->first == 0)
		file->first = line.seq;
	written = link_after(&line);
	return (0);
}

/* Take up the lines that were written after the last checkpoint. */
static void
recover(void)
{
	struct head head = { link_origin() };
	struct recovery r = { head_read(head_fd, &head) == -1 };
	off_t at = head.size;
	int rv;

	written = head.last;
	synced = written.seq;
	file->first = head.first;
	while ((rv = logfile_scan(file, &at, file->size, recover_line, &r)) > 0)
		continue;
	if (rv == -1)
		fatal("cannot read the audit log");
	sealed = written;
	if (file->size == 0 || file->first == 0)
		file->first = written.seq + 1;
	if (r.headless && written.seq > 0)
		note("recover",
		    "audit.head was missing; the log's end is taken on trust",
		    written.seq);
	if (r.torn > 0 && at + (off_t)r.torn == file->size &&
	    (at == head.size || written.seq > head.last.seq) &&
	    (!r.headless || written.seq > 0) && ftruncate(file->fd, at) == 0) {
		file->size = at;
		note("recover", "removed the bytes of a half-written line",
		    r.torn);
	}
}

/* Begin appending to the current file. */
static void
adopt_file(void)
{
	if (end_line() == -1)
		written_size = 0;
	else
		written_size = file->size;
	checkpoint();
	writer_flush();
}

void
writer_start(int head, int log, const struct writer_ops *new_ops)
{
	ops = new_ops;
	head_fd = head;
	file = logfile_new(log);
	flush_event = loop_timer(on_flush, NULL);
	sync_timer = loop_timer(on_sync, NULL);
	recover();
	adopt_file();
}

static int
same_file(int a, int b)
{
	struct stat sa, sb;

	return (fstat(a, &sa) == 0 && fstat(b, &sb) == 0 &&
	    sa.st_dev == sb.st_dev && sa.st_ino == sb.st_ino);
}

void
writer_reopen(int log)
{
	struct logfile *old = file;

	writer_flush();
	if (same_file(log, old->fd)) {
		close(log);
		return;
	}
	checkpoint();
	file = logfile_new(log);
	rotations += 1 + old->shrunk;
	measured = 0;

	/* One that has lines already is held to be an edited copy of the old.
	 */
	file->first = file->size == 0 ? written.seq + 1 : old->first;
	old->next = logfile_hold(file);
	logfile_release(old);
	adopt_file();
	ops->grew();
}

int
writer_finish(void)
{
	if (file == NULL)
		return (0);
	writer_flush();
	checkpoint();
	if (fdatasync(head_fd) == -1)
		log_warn("cannot sync audit.head");
	if ((lost += sealed.seq - written.seq) == 0)
		return (0);
	log_warnx("%" PRIu64 " events never reached the audit log", lost);
	return (-1);
}

struct logfile *
writer_file(void)
{
	return (file);
}

struct link
writer_last(void)
{
	return (written);
}

const char *
writer_trouble(void)
{
	return (trouble[0] != '\0' ? trouble : NULL);
}
