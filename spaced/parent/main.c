/*
 * The parent.  It stays root, and so reads nothing but the administrator's
 * files and three empty messages from the engine.
 */

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <errno.h>
#include <fcntl.h>
#include <paths.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "children.h"
#include "detach.h"
#include "loop.h"
#include "setup.h"
#include "state.h"
#include "util.h"

#define RESTART_DELAY_MAX 5000 /* milliseconds */
#define STEADY_AFTER	  5000 /* so long a run ends the backing off */
#define STOP_TRIES	  3

static struct state state;
static struct setup *setup;
static struct peer *engine; /* NULL between one set of children and the next */
static struct event *restart;
static int64_t started_at, restart_delay;
static int audit_log = -1;
static int default_config = 1, ever_ready, stopping, hangup_missed;

static int
open_audit_log(const char *path, char error[CONFIG_ERROR_SIZE])
{
	struct stat st;
	int fd = -1;

	if (state_make_parents(path) == 0 &&
	    (fd = open(path,
		 O_RDWR | O_APPEND | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600)) !=
		-1 &&
	    fstat(fd, &st) == 0 && S_ISREG(st.st_mode))
		return (fd);
	snprintf(error, CONFIG_ERROR_SIZE, "audit_log: %s: %s", path,
	    fd == -1 ? strerror(errno) : "not a regular file");
	fd_close(&fd);
	return (-1);
}

static _Noreturn void
finish(int status)
{
	children_stop();
	unlink(setup->config->socket);
	exit(status);
}

static int
on_ready(void *arg UNUSED, struct msg *msg UNUSED)
{
	ever_ready = 1;
	detach_ready();
	return (0);
}

static int
on_reload(void *arg UNUSED, struct msg *msg UNUSED)
{
	char error[CONFIG_ERROR_SIZE];
	struct setup *new;
	int log;

	if ((new = setup_read(setup->path, default_config, error)) == NULL ||
	    setup_can_follow(setup, new, error) == -1 ||
	    setup_pin(new, state.pins, error) == -1 ||
	    (log = open_audit_log(new->config->audit_log, error)) == -1) {
		log_warnx("reload failed: %s", error);
		peer_sendf(engine, ENGINE_BAD_CONFIG, 0, "%s", error);
		setup_free(new);
		return (0);
	}
	setup_free(setup);
	setup = new;
	close(audit_log);
	children_send_log(audit_log = log);
	setup_send(setup, engine);
	log_info("reloaded %s", setup->path);
	return (0);
}

static int
on_stopped(void *arg UNUSED, struct msg *msg UNUSED)
{
	if (!stopping)
		return (-1);
	log_info("stopped");
	finish(0);
}

/* The one way to recover: new children, which adopt the VMMs. */
static void
recover(void)
{
	if (!ever_ready)
		finish(1);
	if (stopping && stopping++ > STOP_TRIES) {
		log_warnx("cannot stop in good order; VMs may still run");
		finish(1);
	}
	children_stop();
	engine = NULL;
	if (monotonic_ms() - started_at > STEADY_AFTER)
		restart_delay = 0;
	loop_add(restart, restart_delay);
	if ((restart_delay += restart_delay / 2 + 10) > RESTART_DELAY_MAX)
		restart_delay = RESTART_DELAY_MAX;
}

static void
on_engine_closed(void *arg UNUSED, const char *why)
{
	/* Otherwise it is exiting, and its status says more. */
	if (why != NULL) {
		log_warnx("engine: %s", why);
		recover();
	}
}

static const struct peer_handler engine_handlers[] = {
	{ PARENT_READY, BODY_NONE, NO_FD, on_ready },
	{ PARENT_RELOAD, BODY_NONE, NO_FD, on_reload },
	{ PARENT_STOPPED, BODY_NONE, NO_FD, on_stopped },
	{ 0 },
};
static const struct peer_ops engine_ops = { "engine", engine_handlers,
	on_engine_closed };

static void
on_restart(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	started_at = monotonic_ms();
	engine = children_start(&state, setup, audit_log, &engine_ops);
	if (stopping || hangup_missed)
		peer_send(engine, stopping ? ENGINE_STOP : ENGINE_HANGUP, 0, -1,
		    NULL, 0);
	hangup_missed = 0;
}

static void
on_signal(int sig, short what UNUSED, void *arg UNUSED)
{
	if (sig == SIGCHLD) {
		if (children_reap())
			recover();
		return;
	}
	if (stopping)
		return;
	stopping = sig != SIGHUP;
	if (engine != NULL)
		peer_send(engine, stopping ? ENGINE_STOP : ENGINE_HANGUP, 0, -1,
		    NULL, 0);
	else
		hangup_missed = 1;
}

/* What every child inherits. */
static void
prepare_process(void)
{
	struct rlimit files;
	int null;

	umask(022);
	signal(SIGPIPE, SIG_IGN);
	if (getrlimit(RLIMIT_NOFILE, &files) == -1)
		fatal("getrlimit");
	files.rlim_cur = files.rlim_max;
	if (setrlimit(RLIMIT_NOFILE, &files) == -1)
		fatal("setrlimit");
	do
		null = open(_PATH_DEVNULL, O_RDWR);
	while (null >= 0 && null <= STDERR_FILENO);
	if (null == -1 || dup2(null, STDIN_FILENO) == -1 ||
	    dup2(null, STDOUT_FILENO) == -1)
		fatal("%s", _PATH_DEVNULL);
	close(null);
}

static _Noreturn void
run(int foreground)
{
	static const int signals[] = { SIGCHLD, SIGHUP, SIGINT, SIGTERM };
	char error[CONFIG_ERROR_SIZE];

	if (geteuid() != 0)
		fatalx("need root, to make namespaces and jails");
	prepare_process();
	state_open(&state, setup->config);
	if ((audit_log = open_audit_log(setup->config->audit_log, error)) == -1)
		fatalx("%s", error);
	if (setup_pin(setup, state.pins, error) == -1)
		log_warnx("%s", error);
	if (!foreground)
		detach();

	/* VMMs become ours when the vmmd that started them has gone. */
	if (prctl(PR_SET_CHILD_SUBREAPER, 1) == -1)
		fatal("prctl");
	for (size_t i = 0; i < nitems(signals); i++)
		loop_add(loop_event(signals[i], EV_SIGNAL | EV_PERSIST,
			     on_signal, NULL),
		    -1);
	restart = loop_timer(on_restart, NULL);
	loop_add(restart, 0);
	loop_run();
}

static _Noreturn void
usage(void)
{
	fprintf(stderr, "usage: spaced [-dnVv] [-f file]\n");
	exit(2);
}

int
main(int argc, char *argv[])
{
	const char *path = CONFIG_PATH;
	char error[CONFIG_ERROR_SIZE], line[4 * CONFIG_ERROR_SIZE];
	int ch, foreground = 0, check = 0;

	while ((ch = getopt(argc, argv, "df:nVv")) != -1) {
		switch (ch) {
		case 'd':
			foreground = 1;
			break;
		case 'f':
			path = optarg;
			default_config = 0;
			break;
		case 'n':
			check = 1;
			break;
		case 'V':
			printf("spaced %s\n", VERSION);
			return (0);
		case 'v':
			log_init("spaced", LOG_F_VERBOSE);
			break;
		default:
			usage();
		}
	}
	if (optind != argc)
		usage();

	/* Without our name in front, so that editors can follow it. */
	if ((setup = setup_read(path, default_config, error)) == NULL) {
		text_escape(line, sizeof(line), error, strlen(error), 0);
		fprintf(stderr, "%s\n", line);
		return (1);
	}
	if (!check)
		run(foreground);
	if (setup_pin(setup, -1, error) == -1)
		log_warnx("warning: %s", error);
	fprintf(stderr, "configuration OK\n");
	return (0);
}
