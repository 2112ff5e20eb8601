#ifndef SHARE_H
#define SHARE_H

/* How much of the log's disk each sandbox may fill. */

#include <stddef.h>

struct share;

/* The share of that sandbox, which all its uplinks use, past and present. */
struct share *share_hold(const char *sandbox);
void share_release(struct share *share);

void share_charge(struct share *share, size_t bytes);

/* Whether it has been used up.  It comes back with free space or a rotation. */
int share_is_spent(struct share *share);

/* Whether it is so far past that not even an allowed request gets a line. */
int share_is_overdrawn(struct share *share);

#endif
