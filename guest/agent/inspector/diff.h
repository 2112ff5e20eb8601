#ifndef DIFF_H
#define DIFF_H

#include "ipc/attr.h"

/* AGENT_DIFF, in a worker. */
void diff_serve(const struct attrs *request);

#endif
