#ifndef CONTEXT_H
#define CONTEXT_H

/* A build's context: a folder, its Dockerfile, and what is to be left out. */

#include "args.h"

/* Read the files that args name.  Returns the Dockerfile's text, or NULL. */
char *context_open(const struct args *args);

/* Copy it into the builder.  Returns 0 or FAILED. */
int context_send(const struct args *args, const char *builder);

#endif
