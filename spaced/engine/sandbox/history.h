#ifndef HISTORY_H
#define HISTORY_H

/* A sandbox's snapshots: taking them, and which of them are listed. */

#include "sandbox/sandbox.h"

/*
 * The time for a new snapshot: after all others, even by another node's clock.
 */
int64_t history_now(const struct sandbox *sandbox);

/* A new snapshot, with no files yet, of a cell that was made from base. */
struct snapshot *history_describe(const struct sandbox *sandbox,
    enum snapshot_kind kind, const struct snapshot *base, json_t *origin);

/*
 * Snapshot the cell of a sandbox whose operation is running.  SNAPSHOT_SAVED
 * leaves the cell paused.  The result can be named before fn runs.
 */
struct snapshot *history_take(struct sandbox *sandbox, enum snapshot_kind kind,
    snapshot_fn *fn, void *arg);

/* The same, with flags for capture(). */
struct snapshot *history_capture(struct sandbox *sandbox,
    enum snapshot_kind kind, int flags, snapshot_fn *fn, void *arg);

/* As history_take(), without its memory.  The guest is asked to flush first. */
struct snapshot *history_take_disks(struct sandbox *sandbox,
    enum snapshot_kind kind, snapshot_fn *fn, void *arg);

const struct error *history_list(struct snapshot *snapshot);

/* List a snapshot, and run fn once its record and the sandbox's are durable. */
void history_keep(struct sandbox *sandbox, struct snapshot *snapshot,
    snapshot_fn *fn, void *arg);

/* Hide a snapshot from clients.  Its children become its parent's. */
const struct error *history_unlist(struct snapshot *snapshot);

/* Whether the store or the cluster still has a use for a listed snapshot. */
int history_must_stay(
    const struct sandbox *sandbox, const struct snapshot *snapshot);

/* Unlist all but the newest snapshots of a kind; or all that have no name. */
void history_trim(
    const struct sandbox *sandbox, enum snapshot_kind kind, size_t keep);
void history_drop(const struct sandbox *sandbox);

/* Unlist the salvaged disks that the newest descends from, and the oldest. */
void history_trim_disks(const struct sandbox *sandbox);

/* The newest listed snapshot of a kind; with before, the newest before that. */
struct snapshot *history_latest(const struct sandbox *sandbox,
    enum snapshot_kind kind, struct snapshot *before);

/* Have standbys for what a rollback, a rewind or an undo would return to. */
void history_review(struct sandbox *sandbox);

/*
 * A command's step begins, and ends.  Loading a standby would slow the command,
 * so meanwhile the last step has none, unless the command runs for long.
 */
void history_step_begins(struct sandbox *sandbox);
void history_step_ends(struct sandbox *sandbox);

#endif
