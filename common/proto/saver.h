#ifndef SAVER_H
#define SAVER_H

/*
 * The saver's protocol.  It does as it is told, in order, and answers only at
 * the first failure or when asked.  It exits when its channel closes.
 */

/* The files for the next job, which closes them all. */
enum saver_file {
	SAVER_SOURCE,
	SAVER_TARGET,
	SAVER_SUMS,	/* empty, for the target's */
	SAVER_OLD,	/* an earlier version of the target */
	SAVER_OLD_SUMS, /* of that, or of the source */
	SAVER_MAPS,	/* the VMM's, in /proc */
	SAVER_PAGEMAP,
	SAVER_FILES
};

/* A job's body is a uint64_t, the size of the part. */
enum saver_msg {
	SAVER_FILE = 1, /* id: enum saver_file */
	SAVER_COPY,	/* SOURCE, of at most that size, to an empty TARGET */
	/*
	 * SOURCE is the memory of a paused VMM that maps OLD privately.  Bring
	 * TARGET, whose sums were OLD_SUMS, up to date with it, and write SUMS.
	 */
	SAVER_PATCH,
	SAVER_MERGE,  /* likewise, from a SOURCE that has holes for the rest */
	SAVER_SUM,    /* write SUMS; OLD and OLD_SUMS are optional */
	SAVER_CHECK,  /* fail unless SOURCE has OLD_SUMS */
	SAVER_SYNC,   /* a file or a folder */
	SAVER_REPORT, /* DONE */

	SAVER_DONE = 32,
	SAVER_FAILED, /* text */
};

/* For vmmd, whose filter the saver inherits. */
extern const struct syscall_rule *const saver_syscalls;

#endif
