#ifndef ROLE_H
#define ROLE_H

/*
 * How the daemon's children start.  Each is executed with its channel on
 * ROLE_FD, no other descriptor above standard error, no environment, and its
 * root-to-be as the working directory.  It is still privileged, and confines
 * itself (confine.h) before it reads a message.
 */

#include <sys/types.h>

#define ROLE_FD 3

/* First in main().  Sets up logging and returns the uid to become. */
uid_t role_init(int argc, char *argv[]);

/* In a forked child: become the program libexec/spaced-NAME. */
_Noreturn void role_exec(
    const char *libexec, const char *name, uid_t uid, int channel);

#endif
