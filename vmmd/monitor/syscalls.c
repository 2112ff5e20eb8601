/* What the monitor may call, beyond the base and event loop lists. */

#include <sys/ioctl.h>
#include <sys/socket.h>

#include <fcntl.h>

#include "confine/confine.h"
#include "proto/monitor.h"

const struct syscall_rule *const monitor_syscalls =
    (const struct syscall_rule[]){
	    /* The VMM in its root, the agent in its namespace. */
	    ALLOW_IF(socket, 0, AF_UNIX),
	    ALLOW_IF(socket, 0, AF_INET),
	    ALLOW(connect),
	    ALLOW(getsockopt),
	    ALLOW(setsockopt),
	    ALLOW_IF(ioctl, 1, TIOCOUTQ),
	    ALLOW_IF(fcntl, 1, F_SETFL),
	    ALLOW_IF(fcntl, 1, F_DUPFD_CLOEXEC),
	    ALLOW(fstatfs), /* to keep a built image out of the reserve */
	    SYSCALLS_END,
    };
