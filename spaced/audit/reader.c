/*
 * Serving the log.  Unprivileged.  The engine has decided what a reader may
 * see; the reader itself is any client, and may stall or vanish.  Each gets one
 * chunk a turn, and no more until it has taken that.
 */

#include <bsd/sys/queue.h>
#include <inttypes.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "ipc/peer.h"
#include "reader.h"
#include "verify.h"
#include "writer.h"

/* Root's readers, which name no client, are counted apart from the others'. */
#define READERS_PER_CLIENT 64
#define READERS_MAX	   512

struct reader {
	LIST_ENTRY(reader) entry;
	struct peer *peer;
	struct event *turn;
	struct audit_read request;
	struct logfile *file;
	unsigned int shrunk; /* as the file had it when offset was found */
	off_t offset;
	off_t end;     /* unless following */
	uint64_t sent; /* the seq up to which nothing is wanted any more */
	struct buf lines;
	struct verify verify;
	int answered;
};

static LIST_HEAD(, reader) readers = LIST_HEAD_INITIALIZER(readers);

static void
reader_free(struct reader *r)
{
	LIST_REMOVE(r, entry);
	loop_free(&r->turn);
	peer_free(r->peer);
	logfile_release(r->file);
	free(r);
	if (LIST_EMPTY(&readers))
		malloc_trim(0);
}

static void
answer(struct reader *r, enum audit_msg type, const char *text)
{
	peer_sendf(r->peer, type, 0, "%s", text);
	r->answered = 1;
}

static void
enter_file(struct reader *r, struct logfile *file)
{
	struct logfile *old = r->file;

	r->file = logfile_hold(file);
	logfile_release(old);
	r->shrunk = file->shrunk;
	r->request.after = r->sent;
	r->offset = r->request.verify ? 0 :
					logfile_seek(file, r->request.after);
}

static int
collect_line(void *arg, const char *text, size_t len)
{
	struct reader *r = arg;
	struct line line;

	if (line_parse(&line, text, len) == 0 &&
	    line_matches(&line, &r->request)) {
		buf_add(&r->lines, text, len);
		r->sent = line.seq;
	}
	return (0);
}

static int
send_lines(struct reader *r)
{
	int rv;

	/* Cut short under us, so the offset means nothing. */
	if (r->request.follow && r->shrunk != r->file->shrunk)
		enter_file(r, r->file);
	rv = logfile_scan(r->file, &r->offset,
	    r->request.follow ? r->file->size : r->end, collect_line, r);
	if (r->lines.len > 0)
		peer_send(
		    r->peer, AUDIT_LINES, 0, -1, r->lines.data, r->lines.len);
	buf_free(&r->lines);
	if (rv == 0 && r->request.follow && r->file->next != NULL) {
		enter_file(r, r->file->next);
		return (1);
	}
	return (rv);
}

static void
on_turn(int fd UNUSED, short what UNUSED, void *arg)
{
	struct reader *r = arg;
	int more;

	if (peer_queued(r->peer) > 0)
		return;
	if (r->answered) {
		reader_free(r);
		return;
	}
	if (r->request.verify)
		more = logfile_scan(
		    r->file, &r->offset, r->end, verify_line, &r->verify);
	else
		more = send_lines(r);

	if (more == -1) {
		log_warn("cannot read the audit log");
		answer(r, AUDIT_FAILED, "cannot read the audit log");
	} else if (more)
		loop_add(r->turn, 0);
	else if (r->request.follow)
		return;
	else if (r->request.verify && verify_finish(&r->verify) == -1)
		answer(r, AUDIT_FAILED, r->verify.verdict);
	else if (writer_trouble() != NULL)
		answer(r, AUDIT_FAILED, writer_trouble());
	else if (r->request.verify)
		answer(r, AUDIT_DONE, r->verify.verdict);
	else {
		peer_sendf(
		    r->peer, AUDIT_DONE, 0, "%" PRIu64, r->verify.end.seq);
		r->answered = 1;
	}
}

static void
on_drained(void *arg)
{
	struct reader *r = arg;

	loop_add(r->turn, 0);
}

static void
on_closed(void *arg, const char *why UNUSED)
{
	reader_free(arg);
}

static int
has_room(const char *client)
{
	size_t all = 0, same = 0;
	struct reader *r;

	LIST_FOREACH(r, &readers, entry) {
		all++;
		same += strcmp(r->request.client, client) == 0;
	}
	return (same < READERS_PER_CLIENT &&
	    (all < READERS_MAX || client[0] == '\0'));
}

/* One who goes on from an earlier read must not take a gap for silence. */
static void
warn_of_gap(struct reader *r)
{
	uint64_t after = r->request.after;

	if (after > 0 && after < r->file->first - 1 && !r->request.verify)
		peer_sendf(r->peer, AUDIT_WARNING, 0,
		    "seq %" PRIu64 " to %" PRIu64 " are not shown: they are in "
		    "files that were rotated away",
		    after + 1, r->file->first - 1);
}

void
reader_start(int sock, const struct audit_read *request)
{
	static const struct peer_handler none[] = { { 0 } };
	static const struct peer_ops ops = { "reader", none, on_closed,
		on_drained };
	struct reader *r = xcalloc(1, sizeof(*r));

	r->peer = peer_new(sock, &ops, r);
	r->turn = loop_timer(on_turn, r);
	r->request = *request;
	r->sent = request->after;
	if (request->verify)
		r->request.follow = 0;
	if (has_room(request->client)) {
		writer_flush();
		enter_file(r, writer_file());
		warn_of_gap(r);
		r->end = r->file->size;
		r->verify.first = r->file->first;
		r->verify.end = writer_last();
		loop_add(r->turn, 0);
	} else
		answer(r, AUDIT_FAILED,
		    "too many are reading the audit log; end one and try "
		    "again");
	LIST_INSERT_HEAD(&readers, r, entry);
}

void
readers_wake(void)
{
	struct reader *r;

	LIST_FOREACH(r, &readers, entry)
		if (r->request.follow)
			loop_add(r->turn, 0);
}
