#ifndef WRITER_H
#define WRITER_H

/* The end of the chain.  What comes in one turn of the loop is one write. */

#include "line.h"
#include "logfile.h"

struct writer_ops {
	void (*grew)(void);   /* there are new lines, or a new file */
	void (*health)(void); /* writer_trouble() has changed */
};

/* Resume the chain.  These two own the descriptors. */
void writer_start(int head, int log, const struct writer_ops *ops);
void writer_reopen(int log);

/* Takes over event, from line_event().  Whoever sent it is settled by now. */
void writer_add(json_t *event);
/* Likewise, from line_members().  Returns the length of the line. */
size_t writer_add_members(const struct buf *members);
void writer_flush(void);

/* Whether so much is unwritten that those who can wait should. */
int writer_is_crowded(void);

/* The bytes that can be added before the reserve for the engine's events. */
uint64_t writer_room(void);

/* A number that changes when the log is rotated or cut short. */
uint64_t writer_generation(void);

/* Before exit.  Returns -1 if events are lost. */
int writer_finish(void);

struct logfile *writer_file(void);

/* The last line that reached a file. */
struct link writer_last(void);

/* Why the log cannot be written, or NULL. */
const char *writer_trouble(void);

#endif
