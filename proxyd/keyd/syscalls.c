/* What keyd may call, beyond the base and event loop lists: no socket(2). */

#include <errno.h>
#include <fcntl.h>

#include "confine/confine.h"
#include "keyd.h"

const struct syscall_rule *const keyd_syscalls = (const struct syscall_rule[]){
	ALLOW_IF(fcntl, 1, F_SETFL),
	ALLOW(fsync), /* a new CA */

	/* The file that every uplink maps. */
	ALLOW(memfd_create),
	ALLOW_IF(fcntl, 1, F_ADD_SEALS),
	ALLOW_IF(fcntl, 1, F_DUPFD_CLOEXEC),

	/* Ubuntu's and Red Hat's OpenSSL look for the kernel's FIPS flag. */
	REFUSE(openat, ENOENT),
	SYSCALLS_END,
};
