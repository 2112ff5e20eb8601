#ifndef STATES_H
#define STATES_H

/* The table of what each operation does in each of a sandbox's states. */

#include "sandbox/sandbox.h"

enum op_kind {
	/* What clients ask for. */
	OP_CREATE,
	OP_BRANCH,
	OP_STREAM,
	OP_SET,
	OP_GROUPS,
	OP_PAUSE,
	OP_SAVE,
	OP_RESUME,
	OP_RESTART,
	OP_SNAPSHOT,
	OP_ROLLBACK,
	OP_UNDO,
	OP_PROMOTE, /* a branch's, which waits for the next and then ends it */
	OP_PROMOTION, /* its source's */
	OP_DESTROY,
	OP_DISMISS,    /* a destroy that first has a volume's writer flush */
	OP_CHECKPOINT, /* opens an exec --rewind */
	OP_KEEP,       /* closes that, and keeps what the command did */
	OP_REWIND,     /* or undoes it */
	/* The daemon's own. */
	OP_EXPIRE,
	OP_EXPIRE_SAVE,
	OP_AUTOSAVE, /* of a sandbox that is idle, emulated or moving */
	OP_STOP_SAVE,
	OP_REBOOT,
	OP_HALT, /* a pause that does not ask the guest */
	OP_FAIL,
	OP_SYNC, /* of its record, of an adopted VM, or of a volume's reader */
	/* The supervisor's. */
	OP_CHECK,
	OP_AUTOSNAPSHOT,
	OP_RESCUE,
	/* A cluster's. */
	OP_MOVE,
	OP_TAKEOVER,
	OP_KINDS
};

/* An entry of the table.  Those up to TO_ENDED are numbered as the states. */
enum op_target {
	TO_REFUSE, /* has STARTING's number: nothing leads there */
	TO_RUNNING,
	TO_PAUSED,
	TO_SAVED,
	TO_FAILED,
	TO_ENDED,
	TO_WAKE_FIRST, /* if it wakes when it is used */
	TO_BOOT,       /* to running, if it has kept its disk */
};

#define URGENT 0x01 /* a request that waits only for an exclusive one */
#define FIRST  0x02 /* joins the queue at its head */
#define WAITS  0x04 /* is passed over while a rewind is open */
#define CLOSES 0x08 /* closes an open rewind */
#define OWED   0x10 /* runs although its client has gone, or spaced stops */
#define FORCED 0x20 /* its op_commit() stands even if the write fails */

struct op_rule {
	const char *verb;  /* for "cannot VERB sandbox", unless it is NULL */
	const char *event; /* in the audit log */
	enum op_target to[SANDBOX_STATES];
	int flags;
};
extern const struct op_rule op_rules[OP_KINDS];

/* The entry for the sandbox's state, or TO_REFUSE if its "if" is not met. */
enum op_target op_target(enum op_kind kind, const struct sandbox *sandbox);

#endif
