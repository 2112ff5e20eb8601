#ifndef VMM_H
#define VMM_H

/* The VMMs' programs.  A driver here is never DRIVER_AUTO. */

#include <limits.h>

#include "config.h"

const char *vmm_name(enum vmm_driver driver);

/* Where configured, unless that is NULL, or else in the usual folders. */
int vmm_find(enum vmm_driver driver, const char *configured,
    char path[PATH_MAX], char error[CONFIG_ERROR_SIZE]);

/* Ask its version, and fail if that is not one to rely on. */
int vmm_check(enum vmm_driver driver, const char *path, char *version,
    size_t size, char error[CONFIG_ERROR_SIZE]);

#endif
