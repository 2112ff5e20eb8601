#ifndef ENTRY_H
#define ENTRY_H

/* For a worker: paths as a user writes them, and what lies at them. */

#include <dirent.h>

#include "ipc/attr.h"
#include "etc.h"

/* Whom the request's USER names.  An unknown one ends the operation. */
const struct account *entry_account(const struct attrs *request);

/* Absolute, from that user's home if relative, and tidy.  Free it. */
char *entry_path(const char *path);

/* Add the body of an AGENT_ENTRY.  Returns -1 if nothing is there. */
int entry_describe(struct buf *body, const char *path);

/* Replace a file's metadata with the request's labels. */
int entry_set_labels(int fd, const struct attrs *request);

/* For scandir(3): whether it is neither . nor .. */
int entry_is_named(const struct dirent *entry);

/* Open a regular file, or send it as STDOUT.  A failure ends the operation. */
int entry_open(const char *path, int flags);
void entry_send_contents(const char *path);

#endif
