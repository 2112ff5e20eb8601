#ifndef PEEK_H
#define PEEK_H

#include "proto/saver.h"
#include "writer.h"

/* Learn whether the kernel keeps soft-dirty bits, while /proc can be opened. */
void peek_init(void);

/* SAVER_PEEK.  Returns 0 or -1. */
int peek_memory(struct writer *w, const int files[SAVER_FILES],
    const struct saver_job *job);

#endif
