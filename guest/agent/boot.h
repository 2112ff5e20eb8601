#ifndef BOOT_H
#define BOOT_H

#include "base/log.h"

/* Where these are mounted in the initramfs. */
#define BOOT_IMAGE "/image"
#define BOOT_DISK  "/disk"

#define MS_INERT (MS_NOSUID | MS_NODEV | MS_NOEXEC)

#define BOOT_DRIVE_SIZE 16

/* Load the modules, and mount /dev. */
void boot_drives(void);

/* Then leave the initramfs for the guest's own root. */
void boot(void);

/* The device of a drive, as agent.h numbers them.  Returns path. */
char *boot_drive(char path[BOOT_DRIVE_SIZE], unsigned int drive);

/* Mount at path the root that is made of an image and a disk, both mounted. */
int boot_mount_overlay(
    const char *path, const char *image, const char *disk, unsigned long flags);

/* Returns rv, unless it is -1: then says what failed, and reboots. */
int boot_check(int rv, const char *fmt, ...) PRINTF_LIKE(2, 3);

/* Mount the indexth volume at path, which is made if need be. */
int boot_mount_volume(unsigned int index, const char *path);

/* As mount(2), but path is made if need be. */
int boot_mount(const char *source, const char *path, const char *type,
    unsigned long flags, const char *options);

/*
 * A bind mount in two steps, between which the root may change.  The second
 * makes path if need be, and closes tree.
 */
int boot_take_tree(const char *path);
int boot_put_tree(int tree, const char *path);

/* Run a program to its end.  Returns -1 unless it exits 0. */
int boot_run(char *const argv[], char *const envp[]);

/* As mkdir -p does. */
int boot_make_folders(const char *path);

#endif
