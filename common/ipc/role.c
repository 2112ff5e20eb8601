/* Both halves of starting one of the daemon's children. */

#include <sys/prctl.h>

#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <time.h>
#include <unistd.h>

#include "base/units.h"
#include "base/util.h"
#include "ipc/role.h"

#ifdef SANITIZE
const char *__asan_default_options(void);

/* A confined process can neither trace itself nor start a symbolizer. */
const char *
__asan_default_options(void)
{
	return ("detect_leaks=0:symbolize=0:color=never:quarantine_size_mb=8");
}
#endif

uid_t
role_init(int argc, char *argv[])
{
	uint64_t uid, flags;

	if (argc != 3 ||
	    units_parse_number(argv[1], 1, UINT32_MAX - 1, &uid) == -1 ||
	    units_parse_number(argv[2], 0, INT32_MAX, &flags) == -1 ||
	    fcntl(ROLE_FD, F_SETFD, FD_CLOEXEC) == -1)
		fatalx("this program is started by spaced(8)");
	log_init(argv[0], flags);

	/* The C library would look for the time zone at the first gmtime(). */
	tzset();
	return (uid);
}

void
role_exec(const char *libexec, const char *name, uid_t uid, int channel)
{
	char *argv[] = { xasprintf("spaced-%s", name), xasprintf("%u", uid),
		xasprintf("%d", log_flags()), NULL };
	char *path = xasprintf("%s/%s", libexec, argv[0]);
	sigset_t none;

	/* Signals for the daemon are the parent's to act on. */
	sigemptyset(&none);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	signal(SIGHUP, SIG_IGN);
	signal(SIGINT, SIG_IGN);
	signal(SIGTERM, SIG_IGN);
	if (sigprocmask(SIG_SETMASK, &none, NULL) == -1 ||
	    prctl(PR_SET_PDEATHSIG, SIGKILL) == -1 ||
	    dup2(channel, ROLE_FD) == -1 || fcntl(ROLE_FD, F_SETFD, 0) == -1 ||
	    close_range(ROLE_FD + 1, ~0U, 0) == -1)
		fatal("cannot start %s", name);
	execve(path, argv, (char *[]){ NULL });
	fatal("%s", path);
}
