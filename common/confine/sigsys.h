#ifndef SIGSYS_H
#define SIGSYS_H

/*
 * Which call seccomp killed a process for.  A filter kills outright, so neither
 * the process nor its exit status can say.  The kernel's audit record does: it
 * goes to the audit socket's listeners, and without auditd to the kernel's log.
 * Reading either takes root, at the time when it is opened.
 */

#include <sys/types.h>

#include <stdint.h>

/* The record is written by a kernel thread, so it may come after the death. */
#define SIGSYS_TRIES 50
#define SIGSYS_PAUSE 10 /* milliseconds */

struct sigsys {
	pid_t pid;
	uint32_t arch;
	int call;
};

/*
 * Watch for kills from now on.  Returns -1, or a descriptor on whose behalf a
 * process that runs for long calls sigsys_collect() when it is readable.
 */
int sigsys_listen(void);
void sigsys_collect(void);

/* Whether that process's record has come.  This never waits. */
int sigsys_is_known(pid_t pid);
void sigsys_wait(pid_t pid);

/* strsignal(3), but a SIGSYS names the call.  The text lasts until the next. */
const char *sigsys_strsignal(pid_t pid, int sig);

/* Returns -1 unless text is the record of a kill. */
int sigsys_parse(const char *text, struct sigsys *record);

#endif
