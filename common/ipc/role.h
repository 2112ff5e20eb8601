#ifndef ROLE_H
#define ROLE_H

/*
 * How the daemon's children start.  Each is executed with its channel on
 * ROLE_FD, no other descriptor above standard error, no environment, and its
 * root-to-be as the working directory.  It is still privileged, and confines
 * itself (confine.h) before it reads a message.
 */

#include <sys/types.h>

#include "base/log.h"

#define ROLE_FD 3

/* First in main().  Sets up logging and returns the uid to become. */
uid_t role_init(int argc, char *argv[]);

/*
 * Among the log's flags, from spacectl doctor: the program is on trial.  It
 * confines itself, does what it can with no daemon, and exits 0.
 */
#define ROLE_F_TRIAL 0x100
#define TRIAL_HOST   "trial.invalid" /* for it to look up */

static inline int
role_is_on_trial(void)
{
	return ((log_flags() & ROLE_F_TRIAL) != 0);
}

/* In a forked child: become the program libexec/spaced-NAME. */
_Noreturn void role_exec(
    const char *libexec, const char *name, uid_t uid, int channel);

#endif
