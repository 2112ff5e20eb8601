#ifndef CELL_H
#define CELL_H

/*
 * A cell is one VM and its helpers, made through netd and vmmd and used once.
 * No function here or in call.h runs a callback before it returns.
 */

#include <bsd/sys/queue.h>

#include "ipc/peer.h"
#include "snapshot/snapshot.h"

enum cell_mode {
	CELL_FRESH, /* boot the snapshot's machine with an empty disk */
	CELL_COLD,  /* boot it with the snapshot's disk */
	CELL_RESTORE,
};

struct cell;

/* Callbacks to whoever owns a cell.  Any may be NULL. */
struct cell_owner {
	void (*ready)(void *arg, struct cell *cell); /* the agent answers */
	/* All calls have failed; make no more.  reason and console are set. */
	void (*ended)(void *arg, struct cell *cell);
	void (*gone)(void *arg, struct cell *cell); /* about to be freed */
	/* A write found the host's disk full.  Without this, the cell ends. */
	void (*stalled)(void *arg, struct cell *cell);
	/* Seccomp killed a helper, which will be started again. */
	void (*lost_helper)(void *arg, const char *why);
	/* A request waits for approval (reports.h).  Without this, none can. */
	void (*asked)(void *arg, const json_t *ask);
	/* A request may change something outside; see UPLINK_WRITE. */
	void (*writes)(
	    void *arg, struct cell *cell, const json_t *event, int is_again);
};

struct cell {
	unsigned int number;
	uint64_t serial;
	enum { CELL_STARTING, CELL_READY, CELL_ENDING, CELL_ENDED } state;
	struct snapshot *snapshot;
	enum cell_mode mode;
	struct layer *base; /* beneath its disk's top; or NULL */
	struct layer *attached[VOLUMES_MAX]; /* likewise, for attachments */
	int has_drive; /* as all cells have but those of format 1 */
	struct machine machine;
	json_t *origin;	 /* the VMM that runs, perhaps not the one installed */
	uint32_t driver; /* the enum vmm_driver of origin */
	int paused, frozen; /* the VM is paused; the workload is frozen */
	int is_held;	    /* paused by guest_hold(); resumes do nothing */
	int is_flushed;	  /* its guest had synced when the VM was last paused */
	int is_unsavable; /* the VM must stop, but saving it failed */
	int background;
	int64_t
	    calm; /* milliseconds to leave for its first command; see pool.c */
	unsigned int pauses; /* a count, to tell if a pause intervened */
	int save_in_doubt;   /* the VMM may have lost its list of dirty pages */
	int64_t agent_wait;  /* milliseconds for the agent's first answer */
	uint64_t memory_saved; /* how much it had written by the last capture */
	uint64_t disk_used;    /* by its own files */
	uint64_t layers_used;  /* by its layers that no listed snapshot has */
	uint64_t disk_mark;    /* disk_used before space grew short, or 0 */
	char *reason;
	int has_rebooted; /* the cell ended because its guest rebooted */
	uint64_t keep_as; /* the disk's new snapshot id; set by ended() */
	struct buf console;

	const struct cell_owner *owner;
	void *arg;

	/* Private to cell.c. */
	int in_netd, in_vmmd, awaits_vmm_exit, vmm_exited;
	int is_pinged;	    /* to tell whether the guest has halted */
	int steps_left;	    /* until ready: the agent, gateway and sync */
	int vmm_was_killed; /* by a signal, so the console explains nothing */
	size_t prepared, mounted; /* attachments; those and volumes */
	struct event *ending;

	struct peer *bridge;	 /* private to bridge.c */
	struct gateway *gateway; /* private to gateway.c */
	struct reports *reports; /* its uplink's, or NULL; set by gateway.c */
	uint64_t ca;		 /* the hash of the CA that the guest trusts */
	int ca_in_doubt;	 /* the guest has not confirmed that one */

	/* Set by drive.c. */
	struct drive *drives[CELL_DRIVES];
	struct layer *former_bases[CELL_DRIVES]; /* which they may still read */
	char *damage; /* that a drive has found; or NULL */

	/* Private to call.c. */
	TAILQ_HEAD(, call) calls;
	struct peer *monitor, *saver;
	int64_t monitor_lost; /* when a monitor last died */
	int monitor_losses;
	char *killed; /* vmmd's report of the last seccomp kill, or NULL */
	int64_t killed_at;
};

void cells_use_netd(int channel);

/* scanned runs once vmmd has reported all the cells of an earlier run. */
void cells_use_vmmd(int channel, void (*scanned)(void));

/* Adopt the VM of that record, or return NULL.  If the VM is dead, it ends. */
struct cell *cell_adopt(json_t *record);
json_t *cell_record(const struct cell *cell);

/* Give its drives their layers.  Returns -1 if an attachment's has no record.
 */
int cell_adopt_bases(struct cell *cell, json_t *record);

/* Give a snapshot the disk and attachments that the cell of record has left. */
const struct error *cell_left_disk(json_t *record, struct snapshot *snapshot);

/*
 * After that has failed, its disk is damaged.  Give it what is left of each
 * attachment: its top, or else what it held at the cell's last snapshot.
 */
void cell_left_attachments(json_t *record, struct snapshot *snapshot);

void cells_end_unowned(void);
int cells_are_left_over(void); /* unadopted cells are still ending */

/* The last kill by seccomp in any cell, or NULL. */
extern char *cells_last_kill;

/* Refresh what cells and snapshots use of the disk, and then run done. */
void cells_measure(void (*done)(void));

/* End all cells, start no more, and run done when the last has gone. */
void cells_finish(void (*done)(void));

/* Returns NULL if the table of cells is full, or after cells_finish(). */
struct cell *cell_start(
    struct snapshot *snapshot, enum cell_mode mode, int background);
void cell_set_owner(
    struct cell *cell, const struct cell_owner *owner, void *arg);
void cell_raise_priority(struct cell *cell);

/* Whether a drive serves its memory, which is then more than one layer. */
int cell_is_paged(const struct cell *cell);

/* What marks the layers that were made from that drive of a cell. */
uint64_t cell_drive_serial(uint64_t serial, unsigned int drive);

/* Start to end a cell.  If it is ending already, the first reason is kept. */
void cell_end(struct cell *cell, const char *fmt, ...) PRINTF_LIKE(2, 3);

/*
 * As cell_end(), but only its VM and its gateway stop at once.  The rest takes
 * much work, which waits for so many milliseconds.
 */
void cell_retire(struct cell *cell, int64_t delay, const char *reason);

/* For call.c and gateway.c. */
struct cell *cell_numbered(unsigned int number);
void cell_step_done(struct cell *cell);
int cell_monitor_event(void *cell, struct msg *msg);
void cell_tell_vmmd(
    struct cell *cell, uint32_t type, int fd, const void *data, size_t len);

/* The handler of VMMD_LOG: copy the helpers' stderr to the daemon's log. */
int helperlog_relay(void *arg, struct msg *msg);

#endif
