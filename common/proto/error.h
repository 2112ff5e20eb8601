#ifndef ERROR_H
#define ERROR_H

/*
 * Why a request failed.  Programs act on the code.  The text names the cause
 * and the remedy for people, and no code may depend on its words.
 */

#include <stdint.h>

/* These pass between nodes, so their numbers are never reused. */
enum error_code {
	ERROR_FAILED = 1,  /* for a cause that has no code of its own */
	ERROR_INVALID,	   /* the request is malformed */
	ERROR_NO_SANDBOX,  /* or none that the client may see */
	ERROR_NOT_FOUND,   /* any other thing that the request names */
	ERROR_AMBIGUOUS,   /* a prefix or a name matches several */
	ERROR_CONFLICT,	   /* a name is taken, or a snapshot is in use */
	ERROR_WRONG_STATE, /* the sandbox's state does not allow it */
	ERROR_MUST_BOOT,   /* likewise: it has failed, but kept its disk */
	ERROR_DENIED,	   /* refused by a rule, and audited as such */
	ERROR_LIMIT,	   /* refused by a limit, and audited as such */
	ERROR_NO_ROOM,	   /* begun, but memory or disk did not suffice */
	ERROR_BUSY,	   /* the sandbox has too many API requests under way */
	ERROR_UNAVAILABLE, /* spaced is stopping, or a peer cannot be reached */
	ERROR_DAMAGED,	   /* a snapshot or a record */
	ERROR_VM,	   /* the VM has ended, or its guest refused */
	ERROR_TIMEOUT,	   /* the guest did not answer in time */
	ERROR_HELPER,	   /* a cell's helper died; the guest is not to blame */
	ERROR_NO_VOLUME = 32,  /* or none that the client may see */
	ERROR_NO_SESSION = 48, /* it has ended, or there never was one */
};

/* Also the body of a CTL_ERROR, where the text has no NUL. */
struct error {
	uint32_t code;
	char text[];
};

#endif
