/* The user's terminal, whose settings a reader cannot touch. */

#include <sys/ioctl.h>

#include <termios.h>
#include <unistd.h>

#include "ipc/attr.h"
#include "terminal.h"

static struct termios saved;
static int changed;

int
terminal_size(struct buf *attrs)
{
	struct winsize size;

	for (int fd = 0; fd <= STDERR_FILENO; fd++) {
		if (ioctl(fd, TIOCGWINSZ, &size) == -1 || size.ws_row == 0 ||
		    size.ws_col == 0)
			continue;
		attr_add_number(attrs, A_ROWS, size.ws_row);
		attr_add_number(attrs, A_COLS, size.ws_col);
		return (0);
	}
	return (-1);
}

int
terminal_raw(int keep_interrupt)
{
	pid_t foreground = tcgetpgrp(STDIN_FILENO);
	struct termios raw;

	/* A background job that reads nothing should not stop on SIGTTOU. */
	if (keep_interrupt && foreground > 0 && foreground != getpgrp())
		return (-1);
	if (tcgetattr(STDIN_FILENO, &saved) == -1)
		return (-1);
	raw = saved;
	cfmakeraw(&raw);
	if (keep_interrupt) {
		raw.c_lflag |= ISIG;
		raw.c_cc[VSUSP] = _POSIX_VDISABLE;
	}
	if (tcsetattr(STDIN_FILENO, TCSANOW, &raw) == -1)
		return (-1);
	changed = 1;
	return (0);
}

void
terminal_restore(void)
{
	if (changed)
		tcsetattr(STDIN_FILENO, TCSANOW, &saved);
	changed = 0;
}
