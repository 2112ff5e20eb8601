#ifndef WATCH_H
#define WATCH_H

/* Watching a folder. */

#include "conn.h"

/* Two methods of AGENT_FILES, for its worker. */
void watch_stream(char *path, const struct attrs *request);
void watch_detached(char *path, const struct attrs *request);

void watch_collect(struct conn *conn, const struct attrs *request);

#endif
