#ifndef OPS_H
#define OPS_H

/*
 * What the engine does for clients and of its own accord, by source file.
 * Functions of three kinds recur.  NAME_request() serves a request and answers
 * it, in time.  NAME_start() is called when an operation's turn comes, and
 * leads to op_done().  NAME_review() is called whenever a sandbox has changed,
 * and only sets timers and submits operations.
 */

#include "base/util.h"
#include "core/audit.h"
#include "core/node.h"
#include "core/settings.h"
#include "core/value.h"
#include "sandbox/op.h"

/* approvals.c */
request_fn approvals_request, approve_request;

/*
 * attach.c, for a create from base.  attach_must_wait() returns whether it has
 * put the request off.  attach() follows a check in the same turn of the loop,
 * and yields the snapshot to start from, perhaps at once.
 */
int attach_is_asked(const struct request *request);
int attach_must_wait(struct request *request);
const struct error *attach_check(
    const struct request *request, const struct snapshot *base);
void attach(struct sandbox *sandbox, const struct request *request,
    struct snapshot *base, snapshot_fn *fn, void *arg);

/* build.c and build_run.c.  build_forbids() is for a request to a builder. */
struct build;
struct template;
request_fn build_request, build_start_request;
const struct error *builds_lack_grant(const struct request *request);
const struct error *build_forbids(const struct request *request);
void build_abort(struct build *build, const struct error *error);
void build_review(struct sandbox *sandbox);
void builds_retry(void); /* those that wait for their template */

/*
 * built.c.  built_choose() is for a create whose template built_is_meant() has
 * found to be a built one.  built_base() finds what a build may start from.
 */
request_fn builds_request, build_log_request, build_prune_request,
    template_tag_request, template_remove_request;
int built_is_meant(const struct request *request, const char *word);
const struct error *built_choose(
    const struct request *request, const struct template **found);
const struct error *built_template(struct build *build,
    const uint64_t sizes[SIZES], const struct error *refusal,
    const struct template **found);
const struct error *built_base(const struct request *request, const char *word,
    uint64_t *pin, int *is_kept);

/* catalog.c.  catalog_loadable() finds the snapshot that a request names. */
op_fn snapshot_start, rollback_start;
request_fn snapshots_request, forget_request;
const struct error *catalog_loadable(
    const struct request *request, struct snapshot **found);
const struct error *catalog_find(
    const struct request *request, uint32_t key, struct snapshot **found);
const struct error *catalog_may_load(
    const struct request *request, const struct snapshot *snapshot);

/* clock.c */
void clocks_start(void);
void clocks_set(void); /* every running guest's, now */

/* create.c.  create_from() returns the sandbox that is starting, or NULL. */
request_fn create_request;
op_fn branch_start;
json_t *branch_network(
    const struct request *request, const struct sandbox *source);
struct sandbox *create_from(struct request *request, struct snapshot *snapshot);
const struct error *create_is_barred(void); /* of any sandbox, on this node */
void create_retry(void); /* the creates that wait for a template */

/* create_remote.c.  With a store, it serves every create from a snapshot. */
request_fn create_anywhere;
int branch_elsewhere(struct op *op); /* returns whether it has taken op on */

/* destroy.c.  destroy_untied() is for a sandbox whose tie has ended. */
request_fn destroy_request;
op_fn dismiss_start;
int destroy_must_flush(const struct sandbox *sandbox);
void destroy_untied(struct sandbox *sandbox, uid_t uid, const char *reason);

/* diskwatch.c */
void diskwatch_start(void);
void diskwatch_stalled(struct sandbox *sandbox); /* a write found no space */
const struct error *diskwatch_forbids_running(void); /* of any VM at all */

/* drain.c */
request_fn drain_request;

/* expiry.c */
void expiry_review(struct sandbox *sandbox);

/* groups.c.  A request that names no groups gets its client's defaults. */
op_fn groups_start;
request_fn verdict_request, denials_request;
const struct error *groups_requested(
    const struct request *request, json_t **groups);

/* idle.c */
void idle_review(struct sandbox *sandbox);
void idle_free(struct sandbox *sandbox);

/* inspect.c */
op_fn diff_start;
request_fn get_at_request;

/* metrics.c */
request_fn metrics_request;

/*
 * move.c.  move() gives op's sandbox to node, or with NULL to any.  Then it
 * runs fn, perhaps at once, with the node that has the sandbox, and ends op.
 */
typedef void moved_fn(struct request *request, const char *id, const char *node,
    const struct error *error);
void move(
    struct op *op, struct request *request, const char *node, moved_fn *fn);
int move_to_resume(struct op *op); /* returns whether it has taken op on */
/* Both are about the listed snapshots of that sandbox, or with NULL of all. */
struct snapshot *move_first_pending(const char *id);
void move_check_snapshots(const char *id, void (*check)(struct snapshot *));

/* pause.c.  save_submit() queues the daemon's own save; fn gets the sandbox. */
request_fn pause_request;
op_fn resume_start, unpause_start, save_start;
reply_fn pause_settle; /* ends an operation that has resumed the guest */
/* Fail an operation that may have left the guest standing still. */
void pause_run_on(struct op *op, const struct error *error);
void save_submit(struct sandbox *sandbox, enum op_kind kind,
    enum sandbox_wake wake, const char *reason, done_fn *fn);

/* query.c */
request_fn list_request, show_request, console_request, status_request,
    audit_request, suggest_request;

/* recover.c */
void recover_sandboxes(void); /* read their records, and adopt their cells */
void recover_wake_all(void);  /* resume those that the last stop saved */
void recover_review(struct sandbox *sandbox);

/* reload.c.  No reload begins before reload_start(). */
request_fn reload_request;
void reload_start(struct peer *parent);
void reload_hangup(void);
void reload_done(const char *error); /* NULL if the new config is in force */

/* Have the parent keep that pin, and then try the request again. */
void reload_await_pin(struct request *request, uint64_t number);
void reload_answered(void); /* the parent has, and may be asked again */

/* resize.c.  resize_prepare() yields the disk to boot with the new sizes. */
const struct error *resize_edit(
    struct sandbox *next, const struct request *request);
const struct error *resize_lacks_room(const struct sandbox *sandbox);
void resize_prepare(struct sandbox *sandbox, snapshot_fn *fn, void *arg);
/* Boot with the present agent: an older one neither grows nor mounts a disk. */
void resize_renew_agent(struct machine *machine);

/* restart.c */
op_fn restart_start;
void restart_review(struct sandbox *sandbox);

/* rewind.c.  The last three return to the checkpoint, if there is one. */
request_fn rewind_begin_request, rewind_end_request;
void rewind_abandon(struct conn *closing);
void rewind_interrupt(struct sandbox *sandbox, const char *reason);
void rewind_recover(struct sandbox *sandbox);

/* samples.c */
request_fn samples_request;
void samples_review(struct sandbox *sandbox);
void samples_free(struct sandbox *sandbox);

/* set.c.  labels_edit() replaces *labels, which is lent, with a new copy. */
op_fn set_start;
const struct error *labels_edit(
    json_t **labels, const struct request *request, int empty_removes);
const struct error *name_is_taken(
    const char *client, const char *name, const struct sandbox *own);

/*
 * shape.c.  If shape_admit() returns 0, it has refused or parked the request.
 * Otherwise shape_apply() replaces *template with the variant to start from.
 */
int shape_is_given(const struct request *request);
uint64_t shape_size(
    const struct request *request, enum size size, uint64_t otherwise);
const struct error *shape_check_sizes(
    const struct request *request, const char *template);
void shape_of_build(const struct request *request, uint64_t sizes[SIZES]);
int shape_admit(struct request *request, const char *template);
const struct error *shape_apply(
    const struct request *request, const struct template **template);

/* shutdown.c */
void shutdown_begin(void (*done)(void));
void shutdown_review(void);

/*
 * step.c.  step_begin() frees words, sets op->step, takes its checkpoint, and
 * gives fn the op and why there is none, perhaps at once.  Unless op is a
 * stream's, the guest is left standing still.  steps_sweep() must follow.
 */
op_fn stream_start;
request_fn history_request;
int history_is_wanted(const struct request *request, int otherwise);
void step_begin(struct op *op, const char *kind, json_t *words, done_fn *fn);

/*
 * supervisor.c.  supervisor_restored() ends an operation by which a client
 * chose the sandbox's state, so that its earlier checkpoints are of another
 * past.
 */
done_fn supervisor_restored;
void supervisor_review(struct sandbox *sandbox);
int supervisor_is_checking(const struct sandbox *sandbox);
void supervisor_free(struct sandbox *sandbox);

/* takeover.c */
request_fn takeover_request;

/* tie.c */
request_fn tie_request;
void ties_end(const struct conn *closed);

/* sessions.c.  The review is for a start and a reload. */
request_fn sign_in_request, session_request, sign_out_request;
void sessions_review(void);

/* undo.c */
op_fn undo_start, promote_start;
void rollback_as_step(struct op *op, struct snapshot *snapshot);

/* url.c */
op_fn url_start;

/*
 * volume.c.  These return whether they have put a request off: the first until
 * a writer that is ending has gone, the second also until one has started.
 */
struct volume;
request_fn volume_create_request, volumes_request, volume_remove_request;
int volume_await_writer(struct request *request, const struct volume *volume);
int volume_await_settled(struct request *request, const struct volume *volume);
const struct error *volume_is_unknown(const char *name);
const struct error *volumes_lack_grant(const struct request *request);
void volumes_review(const struct sandbox *sandbox);

/* volume_files.c */
request_fn volume_files_request, volume_commit_request;
void volume_files_review(struct sandbox *sandbox);

#endif
