#ifndef CELL_H
#define CELL_H

/* Cells and their processes.  What happens to them is told to the engine. */

#include "confine/uids.h"
#include "ipc/peer.h"
#include "launch.h"

/* Also adopts what an earlier vmmd left, and says so. */
void cells_init(struct peer *engine, const struct vmmd_setup *setup,
    const struct launcher *launcher, uid_t uid_base);

int cell_exists(unsigned int number);

/* The cell owns netns, and exists from here on even if nothing else works. */
void cell_create(
    unsigned int number, const struct vmmd_create *create, int netns);
void cell_start_role(unsigned int number, enum cell_uid who, int channel);
void cell_persist(unsigned int number);

/* Start a saver or a bridge that belongs to no cell. */
void cell_start_alone(enum cell_uid who, int channel);

/* Become that helper, with the capabilities that it needs to confine itself. */
_Noreturn void cell_exec_role(
    const char *libexec, enum cell_uid who, uid_t uid, int channel);

/* Unless keep_as is 0, its disk stays, as the layer of that number. */
void cell_destroy(unsigned int number, uint64_t keep_as);

/* Stop its VMM, which takes far less than to end it. */
void cell_still(unsigned int number);

/* Open one of its VMM's files in /proc. */
int cell_open_vmm(unsigned int number, const char *file, int flags);

/* Kill its edge and uplink, and return a descriptor of its namespace. */
int cell_reclaim_network(unsigned int number);

#endif
