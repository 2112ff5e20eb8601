#ifndef SANDBOX_RECORD_H
#define SANDBOX_RECORD_H

/* Writing a sandbox's record, and making a sandbox from one. */

#include "sandbox/sandbox.h"

#define REASON_MAX 1024

/* Stands for the connections of an earlier run, which have all closed. */
extern const struct conn lost_conn;

json_t *sandbox_record(const struct sandbox *sandbox);

/* NULL if the record is damaged. */
struct sandbox *sandbox_import(
    const char *id, json_t *record, const struct buf *env);

/*
 * Make a change if it can be recorded.  next is a copy of the sandbox that has
 * just been made, with recorded members edited.  What they point to is lent.
 */
const struct error *sandbox_commit(
    struct sandbox *sandbox, const struct sandbox *next);

/*
 * For a change that stands whether or not it can be recorded: make it, and
 * write the record.  A write that fails is tried again until it succeeds.
 */
void sandbox_apply(struct sandbox *sandbox, const struct sandbox *next);
const struct error *sandbox_write(struct sandbox *sandbox);
void sandbox_set_reason(struct sandbox *sandbox, const char *reason);

#endif
