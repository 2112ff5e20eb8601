#ifndef ORACLE_H
#define ORACLE_H

/* Clients, and what they may expect by spacectl(1) and docs/snapshots.md. */

#include "model.h"

#define BOXES_MAX   32
#define CLIENTS_MAX 128

enum verb {
	CREATE,
	BRANCH,
	EXEC,
	SET,
	GROUPS,
	PAUSE,
	SAVE,
	RESUME,
	RESTART,
	SNAPSHOT,
	FORGET,
	ROLLBACK,
	REWIND_BEGIN,
	REWIND_KEEP,
	REWIND_UNDO,
	DESTROY,
	UNDO,
	PROMOTE,
	VERBS
};

/* What is known of a sandbox from its audit log and its clients' answers. */
struct box {
	char id[ID_SIZE];
	struct sandbox *sandbox;
	enum sandbox_state state;
	const struct cell *cell;
	unsigned int changes; /* of either */
	int64_t expires, last_use;
	int has_expired; /* and no client has had it run since */
	int is_restarting;
	int saves_ttl;	/* a save that is to end it was the last to start */
	uint64_t stale; /* the write that a crash left out of date, or 0 */
	int is_revived; /* by a crash, before its destroy was recorded */
	int is_supervised, is_given_up;
	int is_halted;	       /* for a full disk */
	struct client *holder; /* of its open rewind */
	int owes_rewind;       /* its command failed, or its client went */
	struct client *tie;
	struct box *source; /* of a branch */
	int has_history;
	int writes; /* the volume, which has yet to be seen to change */
	char inherited[ID_SIZE]; /* what the volume held then */

	/* When its record last matched. */
	uint64_t compared;
	char members[offsetof(struct sandbox, entry)];
};

/* A connection.  Each has a uid of its own, by which audit events name it. */
struct client {
	unsigned int number;
	int is_open, is_waiting;
	struct box *rewinding; /* between the begin and the end */
	char checkpoint[ID_SIZE];

	/* Its last request. */
	struct ask {
		enum verb verb;
		struct box *box;
		const char *name, *template, *volume;
		char snapshot[ID_SIZE];
		int64_t ttl, idle; /* or -1 */
		int is_cold, is_tied, saves_at_expiry, has_history;
		unsigned int count, timeout, step;
	} ask;
	op_fn *start;
	int64_t asked_at;
	int has_started, was_closed;
	enum sandbox_state from;
	struct sandbox before;
	int64_t last_step;    /* of its sandbox, when it started */
	char undoes[ID_SIZE]; /* the checkpoint of its step, if any */
	unsigned int changes, events, promotions;
	uint64_t written; /* the write that came with its event */
};

extern struct box boxes[BOXES_MAX];
extern size_t nboxes;
extern const char *const verb_names[VERBS];

/* client.c */
void clients_reset(void);
void clients_forget(void); /* their engine has gone */
struct client *client_open(void);
void client_close(struct client *client);
void client_ask(struct client *client, const struct ask *ask);
void client_hears(const struct msg *msg);
struct client *client_of_uid(uid_t uid);
struct client *client_numbered(unsigned int number);

/* oracle.c */
void oracle_asked(struct client *client);
void oracle_started(struct client *client, enum op_target promised);
void oracle_event(struct client *client, struct box *box, const char *event);
void oracle_succeeded(struct client *client, json_t *value);
void oracle_failed(struct client *client, uint32_t code, const char *text);
void oracle_closed(struct client *client);

/* watch.c */
void watch_suspend(void); /* while an engine starts */
void watch_resume(void);
void watch_changes(void);
void watch_event(const char *event, const char *sandbox, uid_t uid,
    const char *reason, json_t *details);
struct box *box_find(const char *id);

/* invariants.c */
void watch_invariants(void);
int record_matches(struct box *box);
const char *unfinished_work(void); /* or NULL */
void check_stopped(int64_t began);

/* order.c */
void order_check_queue(const struct sandbox *sandbox);

/* sequence.c */
void sequence_run(uint64_t seed);

#endif
