#ifndef MULTIPART_H
#define MULTIPART_H

/* multipart/form-data (RFC 7578) whose parts are all files, read as it comes.
 */

#include <sys/types.h>

#include "base/buf.h"

#define MULTIPART_HEAD_MAX (16 << 10)

enum multipart_state {
	MULTIPART_START,
	MULTIPART_HEAD, /* just past a boundary */
	MULTIPART_DATA,
	MULTIPART_DONE,
};

/* Set boundary, of 1 to 70 bytes, and leave the rest zero. */
struct multipart {
	const char *boundary;
	enum multipart_state state;
	char filename[MULTIPART_HEAD_MAX]; /* the part's; perhaps empty */
	const char *error;		   /* after -1 */
};

/*
 * Take one step, and return the bytes of in that it used: 0 if it needs more,
 * or -1.  A part begins with a step into DATA and ends with one out of it; the
 * bytes of any step between are its content.
 */
ssize_t multipart_parse(struct multipart *m, const struct buf *in);

#endif
