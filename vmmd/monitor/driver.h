#ifndef DRIVER_H
#define DRIVER_H

/*
 * How a VMM is driven, over its control socket.  The calls block, each for a
 * bounded time, and return NULL or what went wrong.  Any of them may be the
 * first that a monitor makes: it can be started again at any moment.
 */

#include "proto/monitor.h"

struct driver {
	/* Configure and boot, or load the snapshot, and leave the VM running.
	 */
	const char *(*start)(const struct monitor_start *start);
	const char *(*pause)(void);
	const char *(*resume)(void);
	/* Bring the paused VM's parts in the cell's folder up to date. */
	const char *(*save)(const struct monitor_save *save);
};

extern const struct driver firecracker_driver, qemu_driver;

/* fn runs, between calls, when QEMU has stopped the VM for lack of space. */
void qemu_on_stall(void (*fn)(void));

/* Boot the kernel again. */
const char *qemu_reset(void);
void qemu_quit(void);

#endif
