#ifndef FILE_H
#define FILE_H

/* The one file that a drive serves, which is the root of its FUSE mount. */

#include "layer/top.h"

struct file {
	struct top top; /* whose data is -1 if it is a snapshot's memory */
	struct stack base;
};

/* Call this before confinement: libfuse opens /dev/null. */
void file_init(struct file *file, int device);

/* Answer a request, if there is one.  Returns -1 once the VMM has gone. */
int file_serve(void);

#endif
