#ifndef UNCHANGED_H
#define UNCHANGED_H

/*
 * Which inodes are provably the same on two ext4 disks, so that a comparison
 * need not visit them.  Any doubt leaves an inode out, and so costs only time.
 */

#include "base/ranges.h"

struct unchanged;

/*
 * The disks' journals must be empty, and their blocks the same outside of the
 * set differing, but for inode tables.  Returns NULL if nothing can be proved.
 */
struct unchanged *unchanged_find(
    const int fds[2], const struct ranges *differing);
void unchanged_free(struct unchanged *set);

/*
 * Whether that inode is the same, with its contents; and whether also all that
 * lies beneath it is.  set may be NULL.
 */
int unchanged_itself(const struct unchanged *set, uint64_t inode);
int unchanged_throughout(const struct unchanged *set, uint64_t inode);

#endif
