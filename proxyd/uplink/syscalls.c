/* What uplink may call, beyond the base and event loop lists. */

#include <sys/socket.h>

#include <errno.h>
#include <fcntl.h>
#include <time.h>

#include "confine/confine.h"
#include "proto/gateway.h"

const struct syscall_rule *const uplink_syscalls =
    (const struct syscall_rule[]){
	    /* It dials, but never listens, and reaches no local socket. */
	    ALLOW_IF(socket, 0, AF_INET),
	    ALLOW_IF(socket, 0, AF_INET6),
	    ALLOW(connect),
	    ALLOW(recvfrom),
	    ALLOW(sendto),
	    ALLOW(getsockopt),
	    ALLOW(setsockopt),
	    ALLOW(lseek), /* the size of what keyd hands it */

	    /* UPLINK_DEADLINE */
	    ALLOW_IF(timer_create, 0, CLOCK_BOOTTIME),
	    ALLOW(timer_settime),

	    /* c-ares, which looks for its files, as some OpenSSLs do. */
	    ALLOW_IF(fcntl, 1, F_SETFL),
	    ALLOW_IF(fcntl, 1, F_SETFD),
	    REFUSE(openat, ENOENT),
	    REFUSE(access, ENOENT),
	    REFUSE(newfstatat, ENOENT),
	    SYSCALLS_END,
    };
