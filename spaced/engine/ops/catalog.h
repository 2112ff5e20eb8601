#ifndef CATALOG_H
#define CATALOG_H

/* Clients' requests about snapshots. */

#include "sandbox/op.h"

void snapshot_start(struct op *op);
void rollback_start(struct op *op);
void catalog_list(struct request *request);
void catalog_forget(struct request *request);

/* The one that the request names, if its client may load that. */
const struct error *catalog_loadable(
    const struct request *request, struct snapshot **found);
const struct error *catalog_may_load(
    const struct request *request, const struct snapshot *snapshot);

#endif
