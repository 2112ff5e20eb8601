#ifndef CONSOLE_H
#define CONSOLE_H

/* The last CONSOLE_SIZE bytes from the guest's serial port and from its VMM. */

#include "ipc/peer.h"

/*
 * halted runs at the words of a kernel that halts or powers off, and no_timer
 * at AGENT_NO_TIMER.
 */
void console_open(void (*halted)(void), void (*no_timer)(void));
void console_add(const void *data, size_t len);

/* With whatever has not been read yet. */
void console_send(struct peer *peer, uint32_t type, uint32_t id);

#endif
