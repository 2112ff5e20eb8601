/* Choosing the sender's next job.  All decisions are made in schedule(). */

#include <sys/param.h>

#include <bsd/string.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "core/db.h"
#include "core/node.h"
#include "core/value.h"
#include "cell/prepare.h"
#include "cell/template.h"
#include "store/courier.h"
#include "store/upload.h"

#define REMOVAL_PREFIX "remove-" /* of a removal's row in FACTS */

#define OUTAGE_DELAY	 500 /* milliseconds, doubled each time */
#define OUTAGE_DELAY_MAX 10000
#define RETRY_DELAY	 30000 /* after a failure other than an outage */
#define REMOVAL_POLL	 1000
#define SWEEP_DELAY	 1000 /* after a removal */
#define SWEEP_FIRST	 (600 * 1000)
#define SWEEP_INTERVAL	 (24 * 3600 * 1000)
#define SWEEP_REST	 200 /* for each claim that the last sweep read */
#define SURVEY_INTERVAL	 10000
#define RECHECK_INTERVAL (600 * 1000) /* of damaged snapshots */

struct waiter {
	TAILQ_ENTRY(waiter) entry;
	struct snapshot *snapshot;
	struct error *error;
	done_fn *fn;
	void *arg;
};

struct removal {
	TAILQ_ENTRY(removal) entry;
	char id[ID_SIZE], sandbox[ID_SIZE];
	char row[sizeof(REMOVAL_PREFIX) + ID_SIZE];
	int64_t since, not_before;
};

static TAILQ_HEAD(, waiter) waiters = TAILQ_HEAD_INITIALIZER(waiters);
static TAILQ_HEAD(, removal) removals = TAILQ_HEAD_INITIALIZER(removals);
static struct snapshot *sending, *checking;
static struct removal *removing;
static struct event *timer;

static char *outage; /* why the store failed the last job */
static int64_t outage_delay, not_before;
static int64_t sweep_at, sweep_rested;
static int64_t survey_at, recheck_at;
static uint64_t reading_round = 1;
static int is_reading; /* the check that is under way reads every chunk */

const struct store_observer *store_observer;

#define HAS_VOLUMES "it has volumes, which stay on their node"

static int
needs_send(const struct snapshot *s)
{
	if (s->borrowed || s->attachments != NULL)
		return (0);
	return (s->stored ? s->damaged && !s->absent : s->listed);
}

static int
needs_read_back(const struct snapshot *s)
{
	return (s->read_backs && s->stored && !s->damaged && !s->absent);
}

static int
needs_check(const struct snapshot *s)
{
	return ((s->check_due || needs_read_back(s)) && !s->borrowed);
}

int
upload_is_pending(const struct snapshot *s)
{
	return (needs_send(s) || needs_check(s) || s == checking);
}

void
upload_check(struct snapshot *s)
{
	s->check_due = s->stored;
	survey_at = 0;
	loop_add(timer, 0);
}

void
uploads_forget_reads(void)
{
	reading_round++;
}

void
upload_read_back(struct snapshot *s)
{
	s->read_backs = !s->absent;
	upload_check(s);
}

int
upload_is_sending(const struct snapshot *s)
{
	return (s == sending);
}

static void
on_published(struct snapshot *s)
{
	if (s->stored && !s->borrowed && s->kind != SNAPSHOT_TEMPLATE)
		store_observer->changed(s->sandbox);
	loop_add(timer, 0);
}

json_t *
upload_report(json_t *value, const struct snapshot *s)
{
	const char *why = NULL;

	if (!store_is_configured())
		return (value);
	if (s != NULL && s->attachments != NULL)
		why = HAS_VOLUMES;
	else if (s != NULL && !s->stored)
		why = outage != NULL ? outage : s->store_error;
	else if (s != NULL && s->damaged)
		why = s->store_error != NULL ? s->store_error :
					       "it is damaged in the store";
	else if (s != NULL && !s->recorded && node_trouble() != NULL)
		why = node_trouble()->text;
	json_object_set_new(value, "stored",
	    json_boolean(s != NULL && s->recorded && !s->damaged));
	json_object_set_new(value, "store_error", json_text(why));
	return (value);
}

static struct removal *
add_removal(const char *id, const char *sandbox)
{
	struct removal *r = xcalloc(1, sizeof(*r));

	strlcpy(r->id, id, sizeof(r->id));
	strlcpy(r->sandbox, sandbox, sizeof(r->sandbox));
	snprintf(r->row, sizeof(r->row), REMOVAL_PREFIX "%s", id);
	r->since = wall_ms();
	TAILQ_INSERT_TAIL(&removals, r, entry);
	loop_add(timer, 0);
	return (r);
}

static void
drop_removal(struct removal *r)
{
	db_delete(FACTS, r->row);
	TAILQ_REMOVE(&removals, r, entry);
	if (removing == r)
		removing = NULL;
	free(r);
}

static void
on_released(const struct snapshot *s)
{
	if (s->sent && !s->borrowed)
		db_put(FACTS, add_removal(s->id, s->sandbox)->row,
		    json_pack("{ss}", "sandbox", s->sandbox), NULL);
}

void
upload_disown(const char *id)
{
	struct removal *r, *next;
	struct snapshot *s;

	TAILQ_FOREACH_SAFE(r, &removals, entry, next)
		if (strcmp(r->id, id) == 0 || strcmp(r->sandbox, id) == 0)
			drop_removal(r);
	TAILQ_FOREACH(s, &snapshots, entry) {
		if (strcmp(s->id, id) != 0 && strcmp(s->sandbox, id) != 0)
			continue;
		s->borrowed = 1;
		if (s->published)
			snapshot_publish(s);
	}
}

/* Track outages of the store.  Returns whether this job failed from one. */
static int
note_outcome(const struct error *error)
{
	int is_outage = error_is(error, ERROR_UNAVAILABLE);
	struct waiter *w;

	if (is_outage && outage == NULL)
		log_warnx("%s", error->text);
	else if (!is_outage && outage != NULL)
		log_info("the store answers again");
	free(outage);
	outage = is_outage ? xstrdup(error->text) : NULL;
	outage_delay = is_outage ?
	    MIN(OUTAGE_DELAY + 2 * outage_delay, OUTAGE_DELAY_MAX) :
	    0;
	not_before = monotonic_ms() + outage_delay;
	TAILQ_FOREACH(w, &waiters, entry)
		if (is_outage)
			error_keep(&w->error, error);
	loop_add(timer, 0);
	return (is_outage);
}

static void
fail_snapshot(struct snapshot *s, const char *why)
{
	struct waiter *w;

	if (s->store_error == NULL)
		log_warnx("cannot store snapshot %s: %s", s->id, why);
	free(s->store_error);
	s->store_error = xstrdup(why);
	s->store_after = monotonic_ms() + RETRY_DELAY;
	TAILQ_FOREACH(w, &waiters, entry)
		if (w->snapshot == s)
			error_keep(
			    &w->error, error_new(ERROR_FAILED, "%s", why));
	loop_add(timer, 0);
}

/* Users see the snapshot as stored only once etcd has recorded that. */
static void
set_stored(struct snapshot *s)
{
	if (s->damaged)
		log_info("snapshot %s is whole in the store again", s->id);
	s->stored = 1;
	s->damaged = s->recorded = 0;
	s->store_after = 0;
	free(s->store_error);
	s->store_error = NULL;
	snapshot_publish(s);
}

static void
set_damaged(struct snapshot *s, const char *why)
{
	free(s->store_error);
	s->store_error = xstrdup(why);
	if (s->damaged)
		return;
	log_warnx("snapshot %s is no longer stored: %s", s->id, why);
	s->damaged = 1;
	snapshot_publish(s);
}

static void
on_sent(const struct error *error, const struct msg *reply UNUSED)
{
	char sandbox[ID_SIZE];

	strlcpy(sandbox, sending->sandbox, sizeof(sandbox));
	if (!note_outcome(error) && error != NULL)
		fail_snapshot(sending, error->text);
	else if (error == NULL)
		set_stored(sending);
	snapshot_replace(&sending, NULL);
	if (error == NULL)
		store_observer->sent(sandbox);
}

/* A template's snapshot is sent first, since its sandboxes share its chunks. */
static struct snapshot *
template_of(const struct snapshot *s)
{
	const struct template *t = template_find(s->template);

	if (t == NULL || t->state != TEMPLATE_READY || t->snapshot == s)
		return (NULL);
	return (t->snapshot);
}

/* An upload's base: the previous snapshot, or the sandbox's newest stored. */
static const char *
predecessor(const struct snapshot *s)
{
	const char *id = s->before[0] != '\0' ? s->before : s->parent;
	const struct snapshot *p = snapshot_find(id);

	if (s->kind == SNAPSHOT_TEMPLATE || (p != NULL && p->stored))
		return (id);
	TAILQ_FOREACH_REVERSE(p, &snapshots, snapshots, entry)
		if (p->stored && strcmp(p->sandbox, s->sandbox) == 0)
			return (p->id);
	return (id);
}

static void
add_base(struct courier_job *job, const char *id)
{
	for (size_t i = 0; i < COURIER_BASES; i++)
		if (job->bases[i][0] == '\0' ||
		    strcmp(job->bases[i], id) == 0) {
			strlcpy(job->bases[i], id, ID_SIZE);
			return;
		}
}

/* The sender need not read the layers of the nearest stored one beneath it. */
static void
add_ancestor(struct courier_job *job, const struct snapshot *s)
{
	const struct layer *l, *memory = s->is_disk_only ? NULL : s->layer;
	const struct snapshot *a;

	for (l = s->layer->base; l != NULL; l = l->base) {
		if (memory != NULL)
			memory = layer_beneath(memory, PART_MEMORY);
		a = snapshot_find(l->snapshot);
		if (a == NULL || a->layer != l || !a->stored)
			continue;
		add_base(job, a->id);
		job->shared[PART_DISK] = layer_depth(l, PART_DISK);
		job->shared[PART_MEMORY] = layer_depth(memory, PART_MEMORY);
		return;
	}
}

static void
start_sending(struct snapshot *s)
{
	struct courier_job job = { .is_template = s->kind ==
		    SNAPSHOT_TEMPLATE };
	const struct snapshot *template = template_of(s);
	json_t *description = snapshot_record(s);
	char *text = json_dumps(description, JSON_COMPACT);
	const struct error *error;
	struct buf record = { 0 };

	strlcpy(job.id, s->id, sizeof(job.id));
	add_ancestor(&job, s);
	add_base(&job, predecessor(s));
	add_base(&job, s->loaded);
	add_base(&job, template != NULL ? template->id : "");
	attr_add_string(&record, A_TEXT, text);
	buf_add(&record, s->env.data, s->env.len);
	s->sent = 1;
	if (record.len > COURIER_RECORD_MAX)
		fail_snapshot(s, "its environment is too large");
	else if ((error = snapshot_publish(s)) != NULL)
		fail_snapshot(s, error->text);
	else if (courier_give_snapshot(s) == -1)
		fail_snapshot(s, strerror(errno));
	else {
		sending = snapshot_hold(s);
		courier_start(SENDER, COURIER_SEND, &job, &record, on_sent);
	}
	json_decref(description);
	free(text);
	buf_free(&record);
}

static void
on_prepared(void *arg UNUSED, const struct error *error)
{
	if (error != NULL)
		fail_snapshot(sending, error->text);
	snapshot_replace(&sending, NULL);
	loop_add(timer, 0);
}

static void
send_snapshot(struct snapshot *s)
{
	const int flags = PREPARE_DISK | PREPARE_MEMORY;

	if (s->layer == NULL)
		fail_snapshot(s, "its layer has no record");
	else if (prepare_is_needed(s, flags))
		prepare(sending = snapshot_hold(s), flags, on_prepared, NULL);
	else
		start_sending(s);
}

static void
on_removed(const struct error *error, const struct msg *reply UNUSED)
{
	int64_t now = monotonic_ms();

	if (note_outcome(error) || removing == NULL)
		return;
	if (error != NULL) {
		if (removing->not_before == 0)
			log_warnx("cannot remove stored snapshot %s: %s",
			    removing->id, error->text);
		removing->not_before = now + RETRY_DELAY;
		return;
	}
	drop_removal(removing);
	sweep_at = MIN(sweep_at, MAX(now + SWEEP_DELAY, sweep_rested));
}

static void
on_swept(const struct error *error, const struct msg *reply)
{
	int64_t now = monotonic_ms(), rest = RETRY_DELAY;
	uint64_t claims;

	if (note_outcome(error)) {
		sweep_at = now + RETRY_DELAY;
		return;
	}
	if (error != NULL)
		log_warnx("cannot clean up the store: %s", error->text);
	else if (reply->len == sizeof(claims)) {
		memcpy(&claims, reply->data, sizeof(claims));
		rest = MIN(claims * SWEEP_REST, SWEEP_INTERVAL);
	}
	sweep_rested = now + rest;
	sweep_at = now + SWEEP_INTERVAL;
}

static void
on_surveyed(const struct error *error, const struct msg *reply)
{
	static uint64_t last;
	int64_t now = monotonic_ms();
	struct snapshot *s;
	uint64_t marks;
	int has_changed;

	if (note_outcome(error) || error != NULL || reply->len != sizeof(marks))
		return;
	memcpy(&marks, reply->data, sizeof(marks));
	has_changed = marks != last;
	last = marks;
	TAILQ_FOREACH(s, &snapshots, entry)
		if (s->damaged ? has_changed || now >= recheck_at :
				 has_changed && marks != 0)
			s->check_due = s->stored;
	if (now >= recheck_at)
		recheck_at = now + RECHECK_INTERVAL;
}

/* Look for marks of damage, unless fenced: another node may have taken over. */
static int
start_survey(int64_t now)
{
	if (now < survey_at || now < not_before)
		return (0);
	survey_at = now + SURVEY_INTERVAL;
	if (node_trouble() != NULL)
		return (0);
	courier_start(SENDER, COURIER_SURVEY, &(struct courier_job){ 0 }, NULL,
	    on_surveyed);
	return (1);
}

static void
on_checked(const struct error *error, const struct msg *reply UNUSED)
{
	struct snapshot *s = checking;

	if (note_outcome(error))
		s->check_due = 1;
	else if (error_is(error, ERROR_DAMAGED)) {
		set_damaged(s, error->text);

		/* Sending the snapshot again has not repaired it. */
		if (is_reading && s->read_backs++ > 1)
			fail_snapshot(s, error->text);
	} else if (error != NULL) {
		s->check_due = 1;
		fail_snapshot(s, error->text);
	} else if (s->damaged)
		set_stored(s);
	else if (is_reading)
		s->read_backs = 0;
	snapshot_replace(&checking, NULL);
}

static void
check_snapshot(struct snapshot *s)
{
	struct courier_job job = { 0 };

	strlcpy(job.id, s->id, sizeof(job.id));
	is_reading = needs_read_back(s);
	job.round = is_reading ? reading_round : 0;
	s->check_due = 0;
	checking = snapshot_hold(s);
	courier_start(SENDER, COURIER_CHECK, &job, NULL, on_checked);
}

/* A removal waits for its sandbox's earlier uploads, which may share chunks. */
static int
is_removable(const struct removal *r)
{
	const struct snapshot *s;

	TAILQ_FOREACH(s, &snapshots, entry)
		if (needs_send(s) && s->created <= r->since &&
		    s->store_error == NULL &&
		    strcmp(s->sandbox, r->sandbox) == 0)
			return (0);
	return (1);
}

static int
start_cleaning(int64_t now)
{
	struct courier_job job = { 0 };

	if (now >= sweep_at) {
		courier_start(SENDER, COURIER_SWEEP, &job, NULL, on_swept);
		return (1);
	}
	if (TAILQ_EMPTY(&removals) || !store_observer->may_remove())
		return (0);
	TAILQ_FOREACH(removing, &removals, entry) {
		if (removing->not_before > now || !is_removable(removing))
			continue;
		strlcpy(job.id, removing->id, sizeof(job.id));
		courier_start(SENDER, COURIER_REMOVE, &job, NULL, on_removed);
		return (1);
	}
	return (0);
}

static void
start_job_for(struct snapshot *s, int64_t now)
{
	struct snapshot *template = template_of(s);

	if (needs_check(s))
		check_snapshot(s);
	else if (template != NULL && template->store_after <= now &&
	    (!template->stored || template->damaged))
		send_snapshot(template);
	else
		send_snapshot(s);
}

static int
is_settled(const struct snapshot *s)
{
	return (s->stored && !upload_is_pending(s));
}

static void
answer_waiters(void)
{
	struct waiter *w, *next;

	TAILQ_FOREACH_SAFE(w, &waiters, entry, next) {
		if (!is_settled(w->snapshot) && w->error == NULL)
			continue;
		TAILQ_REMOVE(&waiters, w, entry);
		w->fn(w->arg, is_settled(w->snapshot) ? NULL : w->error);
		snapshot_release(w->snapshot);
		free(w->error);
		free(w);
	}
}

/* A checkpoint that is not its sandbox's newest may soon be trimmed. */
static int
is_superseded(const struct snapshot *s)
{
	const struct snapshot *later = s;

	if (s->kind != SNAPSHOT_CHECKPOINT && s->kind != SNAPSHOT_STEP)
		return (0);
	while ((later = TAILQ_NEXT(later, entry)) != NULL)
		if (later->listed && later->kind == s->kind &&
		    strcmp(later->sandbox, s->sandbox) == 0)
			return (1);
	return (0);
}

/* Start the most urgent job, if any.  Returns when to look again. */
static int64_t
start_next(int64_t now)
{
	int64_t next = TAILQ_EMPTY(&removals) ? sweep_at : now + REMOVAL_POLL;
	struct snapshot *s, *chosen = NULL;
	struct waiter *w;

	if (start_survey(now))
		return (now);
	TAILQ_FOREACH(w, &waiters, entry)
		if (w->error == NULL && !is_settled(w->snapshot)) {
			start_job_for(w->snapshot, now);
			return (now);
		}
	if (now < not_before)
		return (not_before);
	if (start_cleaning(now))
		return (now);
	TAILQ_FOREACH(s, &snapshots, entry) {
		if (!upload_is_pending(s))
			continue;
		if (s->store_after > now)
			next = MIN(next, s->store_after);
		else if (!is_superseded(chosen = s))
			break;
	}
	if (chosen == NULL)
		return (MIN(next, survey_at));
	start_job_for(chosen, now);
	return (now);
}

static void
schedule(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	int64_t now = monotonic_ms(), next;

	answer_waiters();
	if (!store_is_configured() || courier_is_busy(SENDER) ||
	    sending != NULL)
		return;
	next = start_next(now);
	if (!event_pending(timer, EV_TIMEOUT, NULL))
		loop_add(timer, next - now);
}

void
upload_await(struct snapshot *s, done_fn *fn, void *arg)
{
	struct waiter *w = xcalloc(1, sizeof(*w));

	*w = (struct waiter){ .snapshot = snapshot_hold(s), NULL, fn, arg };
	if (!store_is_configured())
		error_keep(&w->error,
		    error_new(ERROR_FAILED, "the cluster has no store"));
	if (s->attachments != NULL)
		error_keep(&w->error, error_new(ERROR_FAILED, HAS_VOLUMES));
	TAILQ_INSERT_TAIL(&waiters, w, entry);
	loop_add(timer, 0);
}

static void
load(void *arg UNUSED, const char *row, json_t *record,
    const struct buf *data UNUSED)
{
	size_t len = strlen(REMOVAL_PREFIX);

	if (strncmp(row, REMOVAL_PREFIX, len) == 0)
		add_removal(row + len, record_text(record, "sandbox"));
}

void
uploads_start(const struct store_observer *observer)
{
	store_observer = observer;
	snapshot_observer = (struct snapshot_observer){ on_published,
		on_released };
	timer = loop_timer(schedule, NULL);
	if (!store_is_configured())
		return;
	sweep_at = monotonic_ms() + SWEEP_FIRST;
	db_read(FACTS, NULL, load, NULL);
	loop_add(timer, 0);
}
