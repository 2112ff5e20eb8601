/* Giving up the root directory, the user, capabilities and files. */

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <signal.h>
#include <unistd.h>

#include "base/util.h"
#include "confine/confine.h"

void
confine_descriptors(unsigned int most)
{
	struct rlimit files;

	if (getrlimit(RLIMIT_NOFILE, &files) == -1)
		fatal("getrlimit");
	files.rlim_cur = files.rlim_max < most ? files.rlim_max : most;
	if (setrlimit(RLIMIT_NOFILE, &files) == -1)
		fatal("setrlimit");
}

void
confine_root(void)
{
	if (chroot(".") == -1 || chdir("/") == -1)
		fatal("chroot");
}

static void
set_capabilities(uint64_t caps, uint64_t heritable)
{
	cap_t set;

	if ((set = cap_init()) == NULL)
		fatal("cap_init");
	for (cap_value_t cap = 0; cap < 64; cap++) {
		if (caps & CAP_BIT(cap)) {
			cap_set_flag(set, CAP_PERMITTED, 1, &cap, CAP_SET);
			cap_set_flag(set, CAP_EFFECTIVE, 1, &cap, CAP_SET);
		}
		if (heritable & CAP_BIT(cap))
			cap_set_flag(set, CAP_INHERITABLE, 1, &cap, CAP_SET);
	}
	if (cap_set_proc(set) == -1)
		fatal("cannot set capabilities");
	cap_free(set);
}

/* A cell's processes inherit an empty set, and could not empty it. */
static void
empty_bounding_set(void)
{
	int held;

	for (int cap = 0; (held = prctl(PR_CAPBSET_READ, cap)) != -1; cap++)
		if (held && prctl(PR_CAPBSET_DROP, cap) == -1)
			fatal("cannot drop capability %d", cap);
}

void
confine_user(uid_t uid, uint64_t caps, uint64_t heritable)
{
	const struct rlimit no_core = { 0, 0 };
	uint64_t setpcap = geteuid() == 0 ? CAP_BIT(CAP_SETPCAP) : 0;
	int death_signal = 0;

	if (uid == 0)
		fatalx("refusing to run as root");
	if (prctl(PR_GET_PDEATHSIG, &death_signal) == -1 ||
	    prctl(PR_SET_KEEPCAPS, 1) == -1 || setgroups(0, NULL) == -1 ||
	    setresgid(uid, uid, uid) == -1 || setresuid(uid, uid, uid) == -1 ||
	    prctl(PR_SET_KEEPCAPS, 0) == -1)
		fatal("cannot become uid %u", uid);

	/* Only what is still in the bounding set can be made heritable. */
	set_capabilities(caps | setpcap, heritable);
	empty_bounding_set();
	set_capabilities(caps, heritable);

	/* The kernel forgets the death signal when the uid changes. */
	if (prctl(PR_SET_PDEATHSIG, death_signal) == -1 ||
	    prctl(PR_SET_DUMPABLE, 0) == -1 ||
	    setrlimit(RLIMIT_CORE, &no_core) == -1 ||
	    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == -1)
		fatal("cannot lock the process down");
}

/* The kinds of access that this kernel's Landlock can deny. */
static uint64_t
landlock_known(void)
{
	long abi;

	if ((abi = syscall(SYS_landlock_create_ruleset, NULL, 0,
		 LANDLOCK_CREATE_RULESET_VERSION)) == -1)
		fatal("the kernel offers no Landlock; add it to lsm= at boot");
	if (abi == 1)
		return ((LANDLOCK_ACCESS_FS_MAKE_SYM << 1) - 1);
	if (abi == 2)
		return ((LANDLOCK_ACCESS_FS_REFER << 1) - 1);
	return ((LANDLOCK_ACCESS_FS_TRUNCATE << 1) - 1);
}

void
confine_files(const struct file_rule *rules)
{
	struct landlock_ruleset_attr attr = { landlock_known() };
	struct landlock_path_beneath_attr beneath;
	int ruleset;

	if ((ruleset = syscall(
		 SYS_landlock_create_ruleset, &attr, sizeof(attr), 0)) == -1)
		fatal("landlock_create_ruleset");
	for (; rules != NULL && rules->path != NULL; rules++) {
		beneath.allowed_access = rules->access & attr.handled_access_fs;
		beneath.parent_fd = open(rules->path, O_PATH | O_CLOEXEC);
		if (beneath.parent_fd == -1 ||
		    syscall(SYS_landlock_add_rule, ruleset,
			LANDLOCK_RULE_PATH_BENEATH, &beneath, 0) == -1)
			fatal("landlock: %s", rules->path);
		close(beneath.parent_fd);
	}
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == -1 ||
	    syscall(SYS_landlock_restrict_self, ruleset, 0) == -1)
		fatal("landlock_restrict_self");
	close(ruleset);
}
