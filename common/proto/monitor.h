#ifndef MONITOR_H
#define MONITOR_H

/*
 * The monitor's protocol.  The engine numbers its calls, and each is answered
 * under the same id, with FAILED if not as below.
 */

#include <stdint.h>

#include "proto/machine.h"

/* In the monitor's root. */
#define MONITOR_CONTROL_PATH "control"
#define MONITOR_CONSOLE_PATH "console"

#define CONSOLE_SIZE (64 << 10)

enum monitor_msg {
	MONITOR_START = 1, /* struct monitor_start: OK once the VM runs */
	MONITOR_PAUSE,
	MONITOR_RESUME,
	MONITOR_SAVE, /* struct monitor_save: have it write the cell's parts */
	MONITOR_CONSOLE, /* OK with its tail */
	MONITOR_FINISH,	 /* the same, having shut every stream down */
	MONITOR_DRIVER,	 /* uint32_t, enum vmm_driver: first, and no call */

	/*
	 * The body is a uint32_t from agent.h and that message's body.  CALL
	 * sees the operation through and adds its output to the console; OK
	 * holds a uint32_t, a command's status or how many PS found running;
	 * or for GAUGE, a struct agent_gauge.
	 * DIAL only opens it: SOCKET.
	 */
	MONITOR_CALL = 16,
	MONITOR_DIAL,
	MONITOR_RELEASE, /* give up that CALL or DIAL; it has no answer */

	/*
	 * As CALL, after a uint64_t: the most bytes that may pass.  LISTEN
	 * sends the output on as OUTPUT, and FETCH writes it to the message's
	 * file.  FEED opens a "write" of AGENT_FILES, and sends that file to
	 * its PATH.
	 */
	MONITOR_LISTEN,
	MONITOR_FETCH,
	MONITOR_FEED,

	MONITOR_OK = 32,
	MONITOR_SOCKET,
	MONITOR_FAILED, /* text */

	/* Unasked, with id 0. */
	MONITOR_STALLED, /* the VMM has stopped the VM: the host's disk is full
			  */
	MONITOR_HALTED,	 /* the console says that the guest's kernel has halted
			  */

	MONITOR_OUTPUT = 48, /* raw, under the id of a LISTEN */
};

struct monitor_start {
	struct machine machine;
	uint64_t restore; /* from the snapshot in the jail, or else boot */
	uint64_t disk_rate, network_rate; /* as in the config */
	char kernel_options[KERNEL_OPTIONS_SIZE];
};

/* For a VMM that writes its memory itself. */
struct monitor_save {
	int64_t wait;	/* milliseconds, beyond the usual */
	uint64_t whole; /* and not only what it knows to have changed */
};

/* For vmmd, whose filter the monitor inherits. */
extern const struct syscall_rule *const monitor_syscalls;

#endif
