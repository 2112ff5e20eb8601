#ifndef SESSION_H
#define SESSION_H

#include <stdint.h>

#define SESSION_STDIN 0x1 /* pass standard input on */
#define SESSION_TTY   0x2
/*
 * The command was running already: its agent says which of the above apply, and
 * leaving does not end it.
 */
#define SESSION_ATTACHED 0x4

/*
 * Stay with a command until it ends.  timeout_at is when the host's timeout is
 * due, or 0.  Returns an exit status or FAILED.
 */
int session_run(int stream, int flags, int64_t timeout_at);

/* Have this signal kill a command, and not just be passed on to it. */
void session_kill_on(int sig);

#endif
