#ifndef HEAD_H
#define HEAD_H

/* The record, kept apart from the log, of where the log is known to reach. */

#include <sys/types.h>

#include "line.h"

struct head {
	struct link last;
	uint64_t first; /* the seq that the current file begins with */
	off_t size;	/* of that file, up to last */
};

/* Returns -1 if the file is empty or damaged. */
int head_read(int fd, struct head *head);
int head_write(int fd, const struct head *head);

#endif
