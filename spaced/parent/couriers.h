#ifndef COURIERS_H
#define COURIERS_H

/* What the couriers need of the host: the store's address, roots and keys. */

#include "base/buf.h"
#include "config/config.h"

/* The bodies of COURIER_SETUP and COURIER_KEY; empty if there is no store. */
struct courier_setup {
	struct buf whole, key;
};

/* Returns -1 with the reason in error. */
int couriers_read(struct courier_setup *setup,
    const struct cluster_config *cluster, char error[CONFIG_ERROR_SIZE]);
void couriers_free(struct courier_setup *setup);

int couriers_share_snapshot_key(
    const struct courier_setup *a, const struct courier_setup *b);

#endif
