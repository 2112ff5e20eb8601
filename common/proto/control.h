#ifndef CONTROL_H
#define CONTROL_H

/*
 * What control is told, and tells the engine.  Between OPENED and CLOSED it
 * relays the messages of ctl.h both ways, with the connection's number as id.
 */

#include <stdint.h>

#define CONTROL_GROUPS_MAX 65536

enum control_msg {
	/* From the parent. */
	CONTROL_ENGINE = 1024,
	CONTROL_LISTENER,

	/* To the engine. */
	CONTROL_OPENED, /* uint32_t each: the uid, the gid, the other groups */
	CONTROL_CLOSED,
};

#endif
