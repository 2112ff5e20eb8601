/*
 * usage: [SEED=first] [COUNT=sequences] model [trace | mutate]
 *
 * Seeds 0 and 1 are directed cases.  A failure prints its steps.
 */

#include <sys/time.h>

#include <inttypes.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "oracle.h"

#define FAILURES_MAX 20

/* Of the processor, for one sequence: a thousand times what most take. */
#ifdef SANITIZE
#define SPIN_MAX     \
	{            \
		5, 0 \
	}
#else
#define SPIN_MAX          \
	{                 \
		0, 250000 \
	}
#endif

struct totals totals;
int is_tracing;
static jmp_buf failed;
static char message[1024], crash_note[64];
static size_t crash_note_len;

int __wrap_main(int, char *[]);

void
trace(const char *fmt, ...)
{
	va_list ap;

	printf("%8" PRId64 "  ", world.now - EPOCH);
	va_start(ap, fmt);
	vprintf(fmt, ap);
	va_end(ap);
	putchar('\n');
}

void
failure(const char *fmt, ...)
{
	va_list ap;

	va_start(ap, fmt);
	vsnprintf(message, sizeof(message), fmt, ap);
	va_end(ap);
	longjmp(failed, 1);
}

int
run_seed(uint64_t seed)
{
	static const struct itimerval limit = { .it_value = SPIN_MAX },
				      no_limit;
	volatile int has_passed = 0;

	crash_note_len = snprintf(crash_note, sizeof(crash_note),
	    "SEED=%" PRIu64 " crashed or spins\n", seed);
	setitimer(ITIMER_VIRTUAL, &limit, NULL);
	if (setjmp(failed) == 0) {
		sequence_run(seed);
		has_passed = 1;
	}
	setitimer(ITIMER_VIRTUAL, &no_limit, NULL);
	return (has_passed);
}

static void
on_crash(int sig)
{
	signal(sig, SIG_DFL);
	if (write(STDOUT_FILENO, crash_note, crash_note_len) == -1)
		_exit(1);
	raise(sig);
}

#ifdef SANITIZE
void __asan_on_error(void);
void
__asan_on_error(void)
{
	fputs(crash_note, stdout);
}
#endif

static uint64_t
setting(const char *name, uint64_t otherwise)
{
	const char *text = getenv(name);

	return (text != NULL ? strtoull(text, NULL, 10) : otherwise);
}

static void
report(uint64_t count)
{
	printf("%" PRIu64 " sequences\n", count);
	printf("%" PRIu64 " successes\n", totals.successes);
	printf("%" PRIu64 " errors\n", totals.errors);
	printf("%" PRIu64 " dropped requests\n", totals.dropped);
	printf("%" PRIu64 " stops\n", totals.stops);
	printf("%" PRIu64 " expiries in a rewind\n", totals.expiries_in_rewind);
	for (enum op_kind k = 0; k < OP_KINDS; k++)
		if (totals.ops[k] > 0)
			printf("%" PRIu64 " operation: %s\n", totals.ops[k],
			    kind_name(k));
	for (enum fault f = 0; f < FAULTS; f++)
		printf("%" PRIu64 " fault: %s\n", totals.faults[f],
		    fault_names[f]);
}

/* Only the first failure is run again, to show its steps. */
static int
run_all(uint64_t first, uint64_t count)
{
	unsigned int failures = 0;

	for (uint64_t seed = first; seed - first < count; seed++) {
		if (run_seed(seed))
			continue;
		if (failures == 0 && !is_tracing) {
			is_tracing = 1;
			run_seed(seed);
			is_tracing = 0;
		}
		printf("SEED=%" PRIu64 " failed: %s\n", seed, message);
		if (++failures == FAILURES_MAX)
			break;
	}
	if (failures == 0)
		report(count);
	return (failures > 0);
}

int
__wrap_main(int argc, char *argv[])
{
	const char *mode = argc > 1 ? argv[1] : "";

	setvbuf(stdout, NULL, _IOLBF, 0);
	if (setjmp(failed) != 0) {
		puts(message);
		return (1);
	}
	services_start();
	heap_start();
	if (strcmp(mode, "mutate") == 0)
		return (mutate_all(setting("COUNT", 40000)));
#ifndef SANITIZE
	signal(SIGSEGV, on_crash);
#endif
	signal(SIGABRT, on_crash);
	signal(SIGVTALRM, on_crash);
	is_tracing = strcmp(mode, "trace") == 0;
	return (run_all(setting("SEED", 0),
	    setting("COUNT", getenv("SEED") != NULL ? 1 : 100000)));
}
