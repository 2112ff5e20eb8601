#ifndef SAVER_H
#define SAVER_H

/*
 * The saver's protocol.  It does as it is told, in order, and answers only at
 * the first failure or when asked.  It exits when its channel closes.
 */

#include <stdint.h>

/* The files for the next job, which closes them all, and its stack too. */
enum saver_file {
	SAVER_SOURCE,
	SAVER_MARKS, /* the source's, if it is a drive's top */
	SAVER_SUMS,  /* the source's, if it is of format 1 */
	SAVER_TARGET,
	SAVER_INDEX, /* the target's */
	SAVER_MAPS,  /* the VMM's, in /proc */
	SAVER_PAGEMAP,
	SAVER_CLEAR_REFS,
	SAVER_FILES
};

enum saver_msg {
	SAVER_FILE = 1, /* id: enum saver_file */
	SAVER_LAYER,	/* for the stack, as stack_add() takes them */
	SAVER_SYNC,	/* a file or a folder, by the next job or report */
	SAVER_REPORT,	/* DONE */

	/* Jobs.  The body is a struct saver_job. */
	SAVER_COPY = 16, /* SOURCE, of at most that size, to TARGET */
	SAVER_EMPTY,	 /* make TARGET one hole */
	SAVER_CHECK,	 /* read all that the stack shows */
	SAVER_SEE,	 /* note what the stack shows of its lowest layer */
	SAVER_TRIM,	 /* punch the rest out of TARGET, that layer's data */

	/* These write a layer, to TARGET and INDEX. */
	SAVER_SCAN,  /* of what the sparse SOURCE has, and the stack has not */
	SAVER_PEEK,  /* likewise, from a paused VMM's memory */
	SAVER_MERGE, /* of all that the stack has */
	SAVER_ADOPT, /* of SOURCE itself, for which it writes only INDEX */

	SAVER_DONE = 32,
	SAVER_FAILED, /* text; id: 1 + the layer that is to blame, or 0 */
};

#define SAVER_IN_PLACE 0x1 /* write an image that a VMM can map */
#define SAVER_IN_DOUBT 0x2 /* the stack may lack what the last PEEK found */
#define SAVER_WHOLE    0x4 /* a hole in SOURCE is zeros, and not the stack's */

struct saver_job {
	uint64_t size; /* of the disk, the memory or the state */
	uint64_t flags;
	uint64_t inode; /* for PEEK: of the file that the VMM maps privately */

	/* For PEEK: so many of the highest layers have only this VMM's pages.
	 */
	uint64_t own_layers;
};

/* For vmmd, whose filter the saver inherits. */
extern const struct syscall_rule *const saver_syscalls;

#endif
