#ifndef AUDIT_H
#define AUDIT_H

/* What the audit process is told, and what it tells those who read the log. */

#include <stdint.h>

#include "base/text.h"

#define AUDIT_EVENT_MAX (16 << 10)

enum audit_msg {
	/*
	 * From the parent, in this order at start; LOG again at each reload.
	 * HEAD is a small file in the state folder that remembers where the
	 * chain ends.  Both are open for reading and writing, LOG to append.
	 */
	AUDIT_HEAD = 1,
	AUDIT_LOG,
	AUDIT_ENGINE, /* the channel to the engine */

	/*
	 * From the engine.  An event is a JSON object with event, sandbox,
	 * client, uid and reason, and more; audit adds seq, time and the hash.
	 */
	AUDIT_EVENT = 16,
	AUDIT_READ, /* struct audit_read, and a socket to answer on */
	/*
	 * An uplink's channel (gateway.h), and a JSON object with the sandbox,
	 * client and uid that each of its lines is to name.
	 */
	AUDIT_UPLINK,
	AUDIT_COUNT, /* ask for VERDICTS */

	/* To the engine: text if the log cannot be written, empty once it can.
	 */
	AUDIT_HEALTH = 32,
	AUDIT_VERDICTS, /* struct audit_verdicts */

	/* To a reader. */
	AUDIT_LINES = 48, /* whole lines, at most AUDIT_LINES_MAX bytes */
	AUDIT_DONE,	  /* text: what was verified, or the last seq read */
	AUDIT_FAILED,	  /* text */
	AUDIT_WARNING,	  /* text, before any lines */
};

#define AUDIT_LINES_MAX (128 << 10)

struct audit_verdicts {
	uint64_t denied, allowed;
	uint64_t throttled; /* sandboxes, at present */
};

struct audit_read {
	uint64_t after;
	uint32_t follow;
	uint16_t verify;	 /* send no lines, only the verdict */
	uint16_t denied;	 /* only the gateway's denials */
	char client[NAME_SIZE];	 /* only this client's lines, unless empty */
	char sandbox[NAME_SIZE]; /* an id or a prefix of one, unless empty */
};

#endif
