#ifndef CATALOG_H
#define CATALOG_H

/* Clients' requests about snapshots.  Each answers its request, in time. */

#include "sandbox/sandbox.h"

void catalog_snapshot(struct request *request);
void catalog_list(struct request *request);
void catalog_forget(struct request *request);
void catalog_rollback(struct request *request);

/* The one that it names and may load, or NULL with the request answered. */
struct snapshot *catalog_loadable(struct request *request);

/* Whether it is granted that one's template.  If not, it has been refused. */
int catalog_may_load(struct request *request, const struct snapshot *snapshot);

#endif
