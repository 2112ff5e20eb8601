#ifndef VERIFY_H
#define VERIFY_H

/* Checking one file of the log, a line at a time. */

#include "line.h"

struct verify {
	uint64_t first;	 /* the seq that the file should begin with */
	struct link end; /* and where it should end */
	struct link last;
	uint64_t lines;
	int failed;
	char verdict[256];
};

/* For logfile_scan(), with a struct verify.  Nonzero at the first fault. */
int verify_line(void *arg, const char *text, size_t len);

/* Sets the verdict.  Returns 0 if the file is sound. */
int verify_finish(struct verify *v);

#endif
