/* What edge may call, beyond the base and event loop lists: no socket(2). */

#include <sys/ioctl.h>
#include <sys/socket.h>

#include <linux/sockios.h>

#include <errno.h>
#include <fcntl.h>

#include "confine/confine.h"
#include "proto/gateway.h"

const struct syscall_rule *const edge_syscalls = (const struct syscall_rule[]){
	ALLOW(accept4),
	ALLOW(recvfrom),
	ALLOW_MASKED(sendto, 3, MSG_FASTOPEN, 0),
	ALLOW(getsockopt),
	ALLOW(setsockopt),
	ALLOW_IF(ioctl, 1, SIOCOUTQ),
	ALLOW_IF(fcntl, 1, F_SETFL),

	/* Ubuntu's and Red Hat's OpenSSL look for FIPS and cipher settings. */
	REFUSE(openat, ENOENT),
	REFUSE(access, ENOENT),
	SYSCALLS_END,
};
