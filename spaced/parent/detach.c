/* Root: leaving the terminal, and telling whoever started us how it went. */

#include <sys/socket.h>
#include <sys/un.h>

#include <fcntl.h>
#include <paths.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "detach.h"

static int waiting = -1;

/* Without a system log, lines are lost, as they are with syslog(3). */
static int
open_syslog(int null)
{
	const struct sockaddr_un sun = { AF_UNIX, "/dev/log" };
	int fd;

	if ((fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)) != -1 &&
	    connect(fd, (const struct sockaddr *)&sun, sizeof(sun)) == 0)
		return (fd);
	fd_close(&fd);
	return (dup(null));
}

void
detach(void)
{
	int fds[2], null, log;
	pid_t pid;
	char byte;

	if (pipe2(fds, O_CLOEXEC) == -1 || (pid = fork()) == -1)
		fatal("fork");
	if (pid != 0) {
		close(fds[1]);
		if (read(fds[0], &byte, 1) != 1)
			fatalx("could not start; see the system log, or run "
			       "spaced -d");
		_exit(0);
	}
	close(fds[0]);
	waiting = fds[1];
	if (setsid() == -1 ||
	    (null = open(_PATH_DEVNULL, O_RDWR | O_CLOEXEC)) == -1 ||
	    (log = open_syslog(null)) == -1 || dup2(log, STDERR_FILENO) == -1)
		fatal("cannot detach");
	close(null);
	close(log);
	log_init("spaced", log_flags() | LOG_F_SYSLOG);
}

/* As sd_notify(3) would, which is not worth libsystemd in a root process. */
static void
notify(const char *state)
{
	const char *path = getenv("NOTIFY_SOCKET");
	struct sockaddr_un sun = { AF_UNIX };
	size_t len;
	int fd;

	if (path == NULL || (len = strlen(path)) >= sizeof(sun.sun_path))
		return;
	memcpy(sun.sun_path, path, len);
	if (path[0] == '@')
		sun.sun_path[0] = '\0';
	if ((fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)) == -1 ||
	    sendto(fd, state, strlen(state), 0, (struct sockaddr *)&sun,
		offsetof(struct sockaddr_un, sun_path) + len) == -1)
		log_warn("cannot notify %s", path);
	fd_close(&fd);
}

void
detach_ready(void)
{
	notify("READY=1");
	if (waiting != -1)
		write_all(waiting, "", 1);
	fd_close(&waiting);
}
