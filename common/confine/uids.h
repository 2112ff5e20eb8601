#ifndef UIDS_H
#define UIDS_H

/* Who runs as whom within the daemon's block of uids.  Each gid is its uid. */

#include <sys/types.h>

#define UID_BLOCK 65536
#define CELLS_MAX 4096

enum daemon_uid {
	UID_CONTROL,
	UID_ENGINE,
	UID_AUDIT,
	UID_NETD,
	UID_VMMD,
	UID_KEYD,
	UID_API,
	UID_CLUSTER,
	UID_SENDER, /* the couriers */
	UID_FETCHER,
	UID_NODE_SAVER,	 /* the savers that belong to no cell */
	UID_TOKEN,	 /* those that fetch credentials' tokens */
	UID_NODE_BRIDGE, /* the bridges that belong to no cell */
};
enum cell_uid {
	UID_VMM,
	UID_MONITOR,
	UID_SAVER,
	UID_EDGE,
	UID_UPLINK,
	UID_BRIDGE,
	UID_DRIVE, /* the one that serves its disk */
	UID_PAGER, /* and the one, if any, that serves its memory */
};

#define UIDS_PER_DAEMON 16
#define UIDS_PER_CELL	8

static inline uid_t
cell_uid(uid_t base, unsigned int cell, enum cell_uid who)
{
	return (base + UIDS_PER_DAEMON + cell * UIDS_PER_CELL + who);
}

#endif
