/*
 * Does the model notice a wrong row?  This changes each entry, flag and event
 * of op_rules in turn, and runs the sequences that looked at that entry.  Each
 * mutant has a process, since a wrong row may crash the engine.
 */

#include <sys/resource.h>
#include <sys/wait.h>

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "core/node.h"
#include "oracle.h"

#define SEEDS_MAX 200 /* for each mutant */

#define KIND(name) [OP_##name] = #name
static const char *const kinds[OP_KINDS] = { KIND(CREATE), KIND(BRANCH),
	KIND(STREAM), KIND(SET), KIND(GROUPS), KIND(PAUSE), KIND(SAVE),
	KIND(RESUME), KIND(RESTART), KIND(SNAPSHOT), KIND(ROLLBACK), KIND(UNDO),
	KIND(PROMOTE), KIND(PROMOTION), KIND(DESTROY), KIND(DISMISS),
	KIND(CHECKPOINT), KIND(KEEP), KIND(REWIND), KIND(EXPIRE),
	KIND(EXPIRE_SAVE), KIND(AUTOSAVE), KIND(STOP_SAVE), KIND(REBOOT),
	KIND(HALT), KIND(FAIL), KIND(SYNC), KIND(CHECK), KIND(AUTOSNAPSHOT),
	KIND(RESCUE), KIND(MOVE), KIND(TAKEOVER) };

const char *
kind_name(enum op_kind kind)
{
	return (kinds[kind] != NULL ? kinds[kind] : "UNNAMED");
}

static const char targets[] = "_RPSFEWB";
static const char *const flags[] = { "URGENT", "FIRST", "WAITS", "CLOSES",
	"OWED", "FORCED" };

/* What else W and B depend on. */
enum { HAS_SAVED = 1, WAKES = 2, VARIANTS = 4 };

/* The sequences in which an entry, a flag or an event could matter. */
static struct seeds {
	uint32_t list[SEEDS_MAX];
	size_t n;
} by_entry[OP_KINDS][SANDBOX_STATES][VARIANTS],
    by_flag[OP_KINDS][nitems(flags)], by_row[OP_KINDS];
static uint64_t surveyed; /* the seed that is being run for that, plus 1 */

WRAPPED(op_target);
WRAPPED(op_commit);

static void
add(struct seeds *seeds)
{
	if (surveyed > 0 && seeds->n < SEEDS_MAX &&
	    (seeds->n == 0 || seeds->list[seeds->n - 1] != surveyed - 1))
		seeds->list[seeds->n++] = surveyed - 1;
}

static void
add_if(int condition, enum op_kind kind, int flag)
{
	if (condition)
		add(&by_flag[kind][ffs(flag) - 1]);
}

enum op_target
__wrap_op_target(enum op_kind kind, const struct sandbox *sb)
{
	int variant = (sb->saved != NULL ? HAS_SAVED : 0) |
	    (sb->wake != WAKE_NEVER ? WAKES : 0);
	const struct op *op;

	add(&by_entry[kind][sb->state][variant]);
	add(&by_row[kind]);
	loop_count_work();
	TAILQ_FOREACH(op, &sb->queue, entry) {
		if (op->kind != kind)
			continue;
		add(&by_flag[kind][ffs(URGENT) - 1]);
		add_if(op != TAILQ_LAST(&sb->queue, ops) ||
			op != TAILQ_FIRST(&sb->queue),
		    kind, FIRST);
		add_if(sb->checkpoint != NULL, kind, WAITS);
		add_if(this_node.is_stopping, kind, OWED);
	}
	return (__real_op_target(kind, sb));
}

const struct error *
__wrap_op_commit(struct op *op, struct sandbox *next)
{
	uint64_t failures = totals.faults[FAULT_WRITE];
	const struct error *error;

	add_if(op->sandbox->checkpoint != NULL, op->kind, CLOSES);
	error = __real_op_commit(op, next);
	add_if(totals.faults[FAULT_WRITE] > failures, op->kind, FORCED);
	return (error);
}

static int
is_caught(enum op_kind kind, struct op_rule wrong, const struct seeds *seeds)
{
	struct op_rule *volatile rules = (struct op_rule *)op_rules;
	int status;
	pid_t pid;

	if ((pid = fork()) == 0) {
		setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
		engine_reset();
		rules[kind] = wrong;
		heap_start();
		for (size_t i = 0; i < seeds->n; i++)
			if (!run_seed(seeds->list[i]))
				_exit(1);
		_exit(0);
	}
	if (pid == -1 || waitpid(pid, &status, 0) == -1)
		abort();
	return (status != 0);
}

static const char *
verdict(enum op_kind kind, struct op_rule wrong, const struct seeds *seeds)
{
	if (seeds->n == 0)
		return ("unreached");
	return (is_caught(kind, wrong, seeds) ? "caught" : "missed");
}

static enum op_target
resolve(enum op_target to, int variant)
{
	if (to == TO_BOOT)
		return (variant & HAS_SAVED ? TO_RUNNING : TO_REFUSE);
	return (to == TO_WAKE_FIRST && !(variant & WAKES) ? TO_REFUSE : to);
}

/* It is "equal" if it is wrong only in a variant that never arises. */
static const char *
mutate_entry(enum op_kind kind, enum sandbox_state s, enum op_target to)
{
	struct op_rule wrong = op_rules[kind];
	const char *result = "unreached";

	wrong.to[s] = to;
	for (int v = 0; v < VARIANTS; v++) {
		if (by_entry[kind][s][v].n == 0)
			continue;
		if (resolve(to, v) == resolve(op_rules[kind].to[s], v))
			result = *result == 'm' ? result : "equal";
		else if (is_caught(kind, wrong, &by_entry[kind][s][v]))
			return ("caught");
		else
			result = "missed";
	}
	return (result);
}

static void
mutate_row(enum op_kind kind)
{
	const struct op_rule rule = op_rules[kind];
	const char *name = kind_name(kind);
	struct op_rule wrong;

	for (enum sandbox_state s = 0; s < SANDBOX_STATES; s++)
		for (enum op_target to = 0; to <= TO_BOOT; to++)
			if (to != rule.to[s])
				printf("%s %s %s %c>%c\n",
				    mutate_entry(kind, s, to), name,
				    sandbox_state_names[s], targets[rule.to[s]],
				    targets[to]);
	for (size_t i = 0; i < nitems(flags); i++) {
		wrong = rule;
		wrong.flags ^= 1 << i;
		printf("%s %s %s %s\n", verdict(kind, wrong, &by_flag[kind][i]),
		    name, flags[i], wrong.flags & 1 << i ? "set" : "cleared");
	}
	wrong = rule;
	wrong.event = "wrong";
	if (rule.event != NULL)
		printf("%s %s event changed\n",
		    verdict(kind, wrong, &by_row[kind]), name);
}

/* Prints a line for each mutant; test_model.py judges them. */
int
mutate_all(uint64_t count)
{
	for (surveyed = 1; surveyed <= count; surveyed++)
		if (!run_seed(surveyed - 1)) {
			printf("the table as it is fails\n");
			return (1);
		}
	surveyed = 0;
	for (enum op_kind kind = 0; kind < OP_KINDS; kind++) {
		/* A test that failed whatever the table said would be none. */
		if (is_caught(kind, op_rules[kind],
			&(struct seeds){ { by_row[kind].list[0] }, 1 }))
			return (1);
		mutate_row(kind);
	}
	return (0);
}
