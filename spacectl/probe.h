#ifndef PROBE_H
#define PROBE_H

/* Starting the daemon's programs on trial (role.h), for doctor.  Root only. */

#include "config/config.h"

#define PROBE_WHY_SIZE 512

/* Each kind but the VMM.  Calls failed for each that fails; returns how many.
 */
size_t probe_roles(void (*failed)(void *arg, const char *why), void *arg);

/* Returns -1, and says why, unless that VMM runs in its jail. */
int probe_vmm(
    enum vmm_driver driver, const char *path, char why[PROBE_WHY_SIZE]);

#endif
