#ifndef DRIVER_H
#define DRIVER_H

/* What vmm.driver's "auto" means, for one state folder. */

#include "config/config.h"

/* Never DRIVER_AUTO.  It changes nothing. */
enum vmm_driver driver_choose(const struct config *config);

/* Note in the state folder which one is in use.  Failure is fatal. */
void driver_remember(int state_dir, enum vmm_driver driver);

#endif
