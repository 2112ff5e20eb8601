#ifndef SPARSE_H
#define SPARSE_H

#include <stdint.h>

/*
 * Give the file to, which holds only zeros, the first size bytes of from: as a
 * clone where the filesystem can, or else leaving holes for zeros.
 */
int sparse_copy(int from, int to, uint64_t size);

#endif
