#ifndef TALLY_H
#define TALLY_H

/*
 * One source's events that are counted instead of getting a line each.  An
 * event is given as for writer_add_members(), and its count is logged later, as
 * the same line with one more member.
 */

#include <stdint.h>

#include "base/buf.h"
#include "share.h"

struct tally;

/* member names the count.  Both arguments must outlive the tally. */
struct tally *tally_new(struct share *share, const char *member);

/* Logs what it still holds. */
void tally_free(struct tally *tally);

/* Returns -1, and adds nothing, if the count would pass 32 bits. */
int tally_add(struct tally *tally, const struct buf *event, uint32_t count);

/* Counts an event that keeps repeating.  Returns 0 if it is due a line. */
int tally_repeat(struct tally *tally, const struct buf *event);

#endif
