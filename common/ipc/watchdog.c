/* A process's own deadline. */

#include <signal.h>
#include <time.h>

#include "base/log.h"
#include "ipc/watchdog.h"

int64_t
watchdog_now(void)
{
	struct timespec ts;

	clock_gettime(CLOCK_BOOTTIME, &ts);
	return ((int64_t)ts.tv_sec * 1000 + ts.tv_nsec / 1000000);
}

void
watchdog_set(int64_t time)
{
	static timer_t timer;
	static int exists;
	struct sigevent end = { .sigev_notify = SIGEV_SIGNAL,
		.sigev_signo = SIGKILL };
	struct itimerspec when = { 0 };

	if (!exists && timer_create(CLOCK_BOOTTIME, &end, &timer) == -1)
		fatal("timer_create");
	exists = 1;
	when.it_value = (struct timespec){ time / 1000, time % 1000 * 1000000 };
	if (timer_settime(timer, TIMER_ABSTIME, &when, NULL) == -1)
		fatal("timer_settime");
}
