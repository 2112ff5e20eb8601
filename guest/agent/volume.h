#ifndef VOLUME_H
#define VOLUME_H

/* The disks that hold a client's volumes. */

#include "conn.h"

/* Format those that are blank, while the initramfs still has mke2fs. */
void volumes_format(void);

/* AGENT_MOUNT_DISK */
void volume_mount(struct conn *conn, const struct attrs *request);

/* Format a drive if it is blank.  Returns whether it was, or -1. */
int volume_format(char *drive);

/* Prepare a mounted volume, if it is fresh, for user, which may be NULL. */
int volume_open_up(const char *path, const char *user);

#endif
