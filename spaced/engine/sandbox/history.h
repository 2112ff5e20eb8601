#ifndef HISTORY_H
#define HISTORY_H

/* A sandbox's snapshots: taking them, and which of them are listed. */

#include "sandbox/sandbox.h"

/* Now, but in a cluster after all its past, which other clocks have dated. */
int64_t history_now(const struct sandbox *sandbox);

/* A new snapshot, with no files yet, of a cell that was made from base. */
struct snapshot *history_describe(const struct sandbox *sandbox,
    enum snapshot_kind kind, const struct snapshot *base, json_t *origin);

/*
 * For an operation on a sandbox with a cell.  After SNAPSHOT_SAVED that cell is
 * paused. The snapshot that is returned can be given a name meanwhile.
 */
struct snapshot *history_take(struct sandbox *sandbox, enum snapshot_kind kind,
    snapshot_fn *fn, void *arg);

const struct error *history_list(struct snapshot *snapshot);

/* List it, and run fn once that and the sandbox's record are durable. */
void history_keep(struct sandbox *sandbox, struct snapshot *snapshot,
    snapshot_fn *fn, void *arg);

/* Those that went on from it go on from its parent. */
const struct error *history_unlist(struct snapshot *snapshot);

/* Unlist all but the newest of a kind; and, at its end, all without a name. */
void history_trim(
    const struct sandbox *sandbox, enum snapshot_kind kind, size_t keep);
void history_drop(const struct sandbox *sandbox);

/* Unlist the kept disks that its newest goes on from, and the very oldest. */
void history_trim_disks(const struct sandbox *sandbox);

/* Its newest listed one of a kind, older than before unless that is NULL. */
struct snapshot *history_latest(const struct sandbox *sandbox,
    enum snapshot_kind kind, struct snapshot *before);

/* Have a standby for what a rollback would return to. */
void history_review(struct sandbox *sandbox);

#endif
