#ifndef BOOT_H
#define BOOT_H

#include "base/log.h"

/* Load the modules, and leave the initramfs for the guest's own root. */
void boot(void);

/* Returns rv, unless it is -1: then says what failed, and reboots. */
int boot_check(int rv, const char *fmt, ...) PRINTF_LIKE(2, 3);

/* Mount the indexth volume at path, which is made if need be. */
int boot_mount_volume(unsigned int index, const char *path);

/* As mkdir -p does. */
int boot_make_folders(const char *path);

#endif
