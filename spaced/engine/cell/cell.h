#ifndef CELL_H
#define CELL_H

/*
 * A cell: one VM and its helpers, made through netd and vmmd, used once.
 * Nothing here or in call.h runs a callback before it returns.
 */

#include <bsd/sys/queue.h>

#include "ipc/peer.h"
#include "snapshot/snapshot.h"

enum cell_mode {
	CELL_FRESH, /* boot the snapshot's machine with an empty disk */
	CELL_COLD,  /* or with its disk */
	CELL_RESTORE,
};

struct cell;

/* Each is optional. */
struct cell_owner {
	void (*ready)(void *arg, struct cell *cell); /* its agent answers */
	/* Its calls have failed: make no more.  reason and console are set. */
	void (*ended)(void *arg, struct cell *cell);
	void (*gone)(void *arg, struct cell *cell); /* nothing of it is left */
	/* A write found the host's disk full.  Without this, the cell ends. */
	void (*stalled)(void *arg, struct cell *cell);
	/* Seccomp killed a helper, which will be started again. */
	void (*lost_helper)(void *arg, const char *why);
};

struct cell {
	unsigned int number;
	uint64_t serial;
	enum { CELL_STARTING, CELL_READY, CELL_ENDING, CELL_ENDED } state;
	struct snapshot *snapshot;
	enum cell_mode mode;
	int takes_disk; /* its snapshot's own, not a copy; set it at once */
	struct machine machine;
	json_t *origin;	 /* its VMM, which may no longer be the one installed */
	uint32_t driver; /* enum vmm_driver, as that has it */
	int paused, frozen; /* its VM, and the workload in that */
	int is_held;	    /* paused unasked, so no operation may resume it */
	int is_unsavable;   /* it may not go on, and saving it has failed */
	int background;
	unsigned int pauses; /* counted, to tell whether there was any */
	int save_in_doubt;   /* its VMM may have forgotten what has changed */
	int64_t agent_wait;  /* milliseconds for the agent's first answer */
	uint64_t disk_used;
	uint64_t disk_mark; /* what it used before space grew short; or 0 */
	char *reason;
	int has_rebooted; /* which is why it ended */
	uint64_t
	    keep_as; /* set by ended(): the snapshot that its disk becomes */
	struct buf console;

	const struct cell_owner *owner;
	void *arg;

	/* cell.c's */
	int in_netd, in_vmmd, awaits_vmm_exit, vmm_exited;
	int is_pinged;	/* to tell whether it has halted */
	int steps_left; /* of its agent, its gateway and its sync */
	enum part verifying;
	int vmm_was_killed; /* by a signal, so its console explains nothing */
	char *exit_text;    /* its VMM's, held back while verifying */
	size_t mounted;
	struct event *ending;

	struct peer *bridge;	 /* private to bridge.c */
	struct gateway *gateway; /* gateway.c's */
	uint64_t ca;		 /* the hash of the one that its guest trusts */

	/* call.c's */
	TAILQ_HEAD(, call) calls;
	struct peer *monitor, *saver;
	int64_t monitor_lost; /* when it last was */
	int monitor_losses;
	char *killed; /* vmmd's word on the last kill by seccomp, or NULL */
	int64_t killed_at;
};

void cells_use_netd(int channel);

/* scanned runs when every cell of an earlier run can be adopted. */
void cells_use_vmmd(int channel, void (*scanned)(void));

/* The cell of that record, or NULL.  One whose VMM has gone is ending. */
struct cell *cell_adopt(json_t *record);
json_t *cell_record(const struct cell *cell);
void cells_end_unowned(void);
int cells_are_left_over(void); /* of those that it is ending */

/* The last kill by seccomp in any cell, or NULL. */
extern char *cells_last_kill;

/* Refresh each disk_used, and run done. */
void cells_measure(void (*done)(void));

/* End them all, make no more, and run done when the last has gone. */
void cells_finish(void (*done)(void));

/* NULL if no more can be made. */
struct cell *cell_start(
    struct snapshot *snapshot, enum cell_mode mode, int background);
void cell_set_owner(
    struct cell *cell, const struct cell_owner *owner, void *arg);
void cell_raise_priority(struct cell *cell);

/* The first reason stands. */
void cell_end(struct cell *cell, const char *fmt, ...) PRINTF_LIKE(2, 3);

/* For call.c and gateway.c. */
struct cell *cell_numbered(unsigned int number);
void cell_step_done(struct cell *cell);
void cell_stalled(struct cell *cell);
void cell_seems_halted(struct cell *cell);
void cell_tell_vmmd(
    struct cell *cell, uint32_t type, int fd, const void *data, size_t len);

/* The handler of VMMD_LOG: copy the helpers' stderr to the daemon's log. */
int helperlog_relay(void *arg, struct msg *msg);

#endif
