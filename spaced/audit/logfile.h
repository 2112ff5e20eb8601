#ifndef LOGFILE_H
#define LOGFILE_H

/* One file of the log, kept open after a rotation until its readers are done.
 */

#include <sys/types.h>

#include <stdint.h>

struct logfile {
	int fd;
	int refs;
	off_t size;
	uint64_t first;	      /* the seq that it should begin with */
	unsigned int shrunk;  /* how often someone else has cut it short */
	struct logfile *next; /* the one that took its place */
};

/* Owns fd. */
struct logfile *logfile_new(int fd);
struct logfile *logfile_hold(struct logfile *file);
void logfile_release(struct logfile *file);

/* Update size.  Returns -1 if the file has been deleted, or is no file. */
int logfile_measure(struct logfile *file);

/* An offset at or before the first line after seq. */
off_t logfile_seek(const struct logfile *file, uint64_t seq);

/*
 * Read at most AUDIT_LINES_MAX bytes from *offset up to end, and give fn each
 * line with its newline, until it returns nonzero.  A piece that is too long or
 * is cut off by end comes without one.  *offset passes those that fn accepted.
 * Returns 1 if there is more, 0 at the end or when fn stops, or -1.
 */
int logfile_scan(const struct logfile *file, off_t *offset, off_t end,
    int (*fn)(void *arg, const char *text, size_t len), void *arg);

#endif
