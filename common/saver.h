#ifndef SAVER_H
#define SAVER_H

/*
 * The saver's protocol.  It does as it is told, in order, and answers only at
 * the first failure or when asked.  It exits when its channel closes.
 */

enum saver_msg {
	SAVER_SOURCE = 1, /* a file, for the copies that follow */
	SAVER_COPY,	  /* uint64_t, the most to accept, and an empty file */
	SAVER_SYNC,	  /* a file or a folder */
	SAVER_REPORT,	  /* DONE */

	SAVER_DONE = 32,
	SAVER_FAILED, /* text */
};

/* For vmmd, whose filter the saver inherits. */
extern const struct syscall_rule *const saver_syscalls;

#endif
