#ifndef COMPAT_SYS_MOUNT_H
#define COMPAT_SYS_MOUNT_H

/* The calls that mount by descriptor, for glibc before 2.36. */

#include_next <sys/mount.h>

#include <sys/syscall.h>
#include <linux/mount.h>

#include <unistd.h>

#define fsconfig(...)	   syscall(SYS_fsconfig, __VA_ARGS__)
#define fsmount(...)	   syscall(SYS_fsmount, __VA_ARGS__)
#define fsopen(...)	   syscall(SYS_fsopen, __VA_ARGS__)
#define mount_setattr(...) syscall(SYS_mount_setattr, __VA_ARGS__)
#define move_mount(...)	   syscall(SYS_move_mount, __VA_ARGS__)
#define open_tree(...)	   syscall(SYS_open_tree, __VA_ARGS__)

#endif
