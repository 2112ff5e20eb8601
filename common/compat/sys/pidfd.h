#ifndef COMPAT_SYS_PIDFD_H
#define COMPAT_SYS_PIDFD_H

/* Descriptors for processes, for glibc before 2.36. */

#include <sys/syscall.h>
#include <sys/wait.h>

#include <unistd.h>

#define P_PIDFD ((idtype_t)3)

#define pidfd_open(...)	       syscall(SYS_pidfd_open, __VA_ARGS__)
#define pidfd_send_signal(...) syscall(SYS_pidfd_send_signal, __VA_ARGS__)

#endif
