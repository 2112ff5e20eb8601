#ifndef VMMD_H
#define VMMD_H

/* vmmd's protocol.  A message's id is the cell's number. */

#include <limits.h>
#include <stdint.h>

#include "proto/machine.h"

enum vmmd_msg {
	/* From the parent, once.  vmmd starts in the state folder. */
	VMMD_SETUP = 1, /* struct vmmd_setup and the channel to the engine */
	/*
	 * From spacectl doctor instead, on trial: struct vmmd_setup.  vmmd
	 * loads its filter, and if id is an enum cell_uid, becomes that
	 * process.
	 */
	VMMD_TRY,

	/* From the engine.  What fails is reported as EXITED or FAILED. */
	VMMD_CREATE = 16, /* struct vmmd_create and the network namespace */
	VMMD_START,	  /* uint32_t, enum cell_uid, and that role's channel */
	VMMD_OPEN,	  /* struct vmmd_open: FILE or FAILED */
	VMMD_PEEK,	  /* uint32_t, enum vmm_view: FILE or FAILED */
	VMMD_NETWORK, /* kill edge and uplink; FILE, the namespace, or FAILED */
	VMMD_HURRY,   /* give a cell made in the background its full share */
	VMMD_DESTROY, /* GONE */
	VMMD_MEASURE, /* USAGE; no cell's message */
	VMMD_DISCARD, /* uint64_t, a layer to remove once state.db is
			 synced; likewise */
	VMMD_FINISH,  /* FINISHED; likewise, and once no cell is left */
	VMMD_SYNC,    /* SYNCED, once state.db is; likewise */
	VMMD_PERSIST, /* sync the cell's disk and folder: PERSISTED or EXITED */
	/*
	 * uint64_t: as DESTROY, but the cell's folder becomes that layer's,
	 * with only the disk in it, and each attachment's becomes that of its
	 * attachment_layer().  This needs no free space.
	 */
	VMMD_KEEP,
	VMMD_DIAL,  /* uint32_t, a drive: FILE, its channel, or FAILED */
	VMMD_ALONE, /* as START, for a saver or a bridge that is no cell's */
	VMMD_STILL, /* stop the VMM of a cell that is soon to be destroyed */

	/* To the engine.  First a FOUND for each cell of an earlier run. */
	VMMD_FOUND = 32, /* struct vmmd_found */
	VMMD_SCANNED,
	VMMD_FILE,
	VMMD_FAILED, /* text */
	VMMD_EXITED, /* text: how the VMM ended, or nothing if of itself */
	VMMD_GONE,
	VMMD_USAGE, /* struct vmmd_usage for each cell */
	VMMD_FINISHED,
	VMMD_SYNCED, /* id: 0, or an errno */
	VMMD_LOG, /* first of all: the pipe that is helpers' standard error */
	VMMD_PERSISTED,
	VMMD_KILLED, /* text: which of its processes seccomp killed, and why */
	/* As EXITED, for a signal, seccomp or lack of memory. */
	VMMD_VMM_KILLED,
};

struct vmmd_found {
	uint64_t serial; /* 0 if it has none */
	uint64_t has_vmm;
};

struct vmmd_setup {
	uint32_t driver; /* enum vmm_driver */
	char vmm[PATH_MAX];
	char libexec[PATH_MAX];
	char kernel_options[KERNEL_OPTIONS_SIZE];
};

/* Make a cell and start its VMM, which waits for the monitor's word. */
struct vmmd_create {
	struct machine machine;
	uint64_t serial; /* numbers are used again; this is not */
	uint64_t layer;	 /* with the state to load; or 0 to boot the kernel */
	uint64_t background;
	uint64_t is_paged; /* its memory is a drive's, not that layer's file */
};

struct vmmd_open {
	uint32_t part;
	uint32_t writable;
	uint32_t drive; /* an attachment's, for a part of that; or else 0 */
};

/* The VMM's files in /proc.  Only CLEAR_REFS is for writing. */
enum vmm_view {
	VIEW_MEM,
	VIEW_MAPS,
	VIEW_PAGEMAP,
	VIEW_CLEAR_REFS,
	VIEW_STATM,
	VIEWS
};

struct vmmd_usage {
	uint64_t cell;
	uint64_t disk; /* bytes that its files occupy */
};

#endif
