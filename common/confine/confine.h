#ifndef CONFINE_H
#define CONFINE_H

/*
 * The steps by which a process gives up privilege, in the order to take them.
 * Failing at any is fatal.
 */

#include <sys/capability.h>
#include <sys/types.h>
#include <linux/landlock.h>

#include <stdint.h>

#include <seccomp.h>

/* Optional: have no more than so many descriptors open. */
void confine_descriptors(unsigned int most);

/* Make the working directory the root. */
void confine_root(void);

#define CAP_BIT(cap) ((uint64_t)1 << (cap))

/*
 * Become uid, with that gid and no other groups.  Keep caps, of which
 * heritable can be handed across an exec, and empty the bounding set.  No core
 * is dumped from here on.
 */
void confine_user(uid_t uid, uint64_t caps, uint64_t heritable);

#ifndef LANDLOCK_ACCESS_FS_REFER
#define LANDLOCK_ACCESS_FS_REFER (1ULL << 13)
#endif
#ifndef LANDLOCK_ACCESS_FS_TRUNCATE
#define LANDLOCK_ACCESS_FS_TRUNCATE (1ULL << 14)
#endif

#define FILES_READ (LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR)
#define FILES_WRITE \
	(LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_ACCESS_FS_TRUNCATE)
#define FILES_MANAGE                                                 \
	(LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_MAKE_DIR | \
	    LANDLOCK_ACCESS_FS_REMOVE_FILE | LANDLOCK_ACCESS_FS_REMOVE_DIR)

struct file_rule {
	const char *path;
	uint64_t access; /* LANDLOCK_ACCESS_FS_*, to it and all beneath it */
};

/* Landlock: allow these and nothing else.  The list ends with a NULL path. */
void confine_files(const struct file_rule *rules);

enum syscall_verdict { SYSCALL_END, SYSCALL_ALLOW, SYSCALL_ANSWER };

struct syscall_rule {
	enum syscall_verdict verdict;
	int nr;
	int error; /* the errno to answer with */
	/* The rule holds if (argument & mask) == value; always, with no mask.
	 */
	unsigned int arg;
	uint64_t mask, value;
};

/* clang-format off */
#define ALLOW(call)	{ SYSCALL_ALLOW, SCMP_SYS(call) }
#define ALLOW_MASKED(call, arg, mask, value) \
			{ SYSCALL_ALLOW, SCMP_SYS(call), 0, arg, mask, value }
#define ALLOW_IF(call, arg, value) \
			ALLOW_MASKED(call, arg, UINT32_MAX, value)
#define REFUSE(call, error) \
			{ SYSCALL_ANSWER, SCMP_SYS(call), error }
#define SYSCALLS_END	{ SYSCALL_END }
/* clang-format on */

/* What gives no power, and so is allowed to every process. */
extern const struct syscall_rule syscalls_base[];
/* loop.h and peer.h. */
extern const struct syscall_rule syscalls_loop[];
/* libcurl and getaddrinfo(3), which reach the host's network. */
extern const struct syscall_rule syscalls_curl[];

/*
 * Seccomp: kill the process on any call that is in none of these lists, which
 * end with NULL.
 */
void confine_syscalls(const struct syscall_rule *const lists[]);

/*
 * For a process whose children inherit its filter: as above, but also allow
 * every call that is named in theirs, and leave the verdict on it to them.
 */
void confine_syscalls_with(const struct syscall_rule *const lists[],
    const struct syscall_rule *const children[]);

#endif
