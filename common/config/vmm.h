#ifndef VMM_H
#define VMM_H

/* The VMMs' programs.  A driver here is never DRIVER_AUTO. */

#include <sys/vfs.h>

#include <limits.h>

#include "config/config.h"

const char *vmm_name(enum vmm_driver driver);

/* Where configured, unless that is NULL, or else in the usual folders. */
int vmm_find(enum vmm_driver driver, const char *configured,
    char path[PATH_MAX], char error[CONFIG_ERROR_SIZE]);

/* Ask its version, and fail if that is not one to rely on. */
int vmm_check(enum vmm_driver driver, const char *path, char *version,
    size_t size, char error[CONFIG_ERROR_SIZE]);

/* Whether it runs with no libraries.  Only root can tell; others assume so. */
int vmm_is_static(enum vmm_driver driver, const char *path);

/* Whether holes there are exactly what was not written, as Firecracker needs.
 */
int vmm_has_exact_holes(const struct statfs *fs);

#endif
