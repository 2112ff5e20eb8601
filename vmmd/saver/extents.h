#ifndef EXTENTS_H
#define EXTENTS_H

#include <stddef.h>

/*
 * A flag for each of n chunks: whether the two files may differ in it, as they
 * cannot where they share their blocks.  NULL if the filesystem does not say.
 */
char *extents_compare(int a, int b, size_t n);

#endif
