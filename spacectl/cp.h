#ifndef CP_H
#define CP_H

#include "args.h"

/* Copy into a sandbox, as cp does.  leaves_out is as in tree.h. */
int cp_send(const struct args *args, const char *from, const char *sandbox,
    const char *to, int (*leaves_out)(const char *));

#endif
