/*
 * The parent.  It stays root, and so reads nothing but the administrator's
 * files, a few numbers from the engine, and the verdicts of keyd and token.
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

#include "base/util.h"
#include "ipc/loop.h"
#include "children.h"
#include "detach.h"
#include "driver.h"
#include "keys.h"
#include "setup.h"
#include "state.h"

#define RESTART_DELAY_MAX 5000 /* milliseconds */
#define STEADY_AFTER	  5000 /* so long a run ends the backing off */
#define STOP_TRIES	  3

static struct state state;
static struct setup *setup;
static struct setup *next;  /* during a reload */
static struct peer *engine; /* NULL between one set of children and the next */
static struct event *restart;
static int64_t started_at, restart_delay;
static int audit_log = -1;
static int default_config = 1, ever_ready, stopping, hangup_missed;
static int keys_ready; /* this keyd has a config, so the engine can start */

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
	children_stop(GRACE_AT_EXIT);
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

static void
refuse_reload(const char *error)
{
	log_warnx("reload failed: %s", error);
	peer_sendf(engine, ENGINE_BAD_CONFIG, 0, "%s", error);
	setup_free(next);
	next = NULL;
}

static void
on_next_loaded(const char *why)
{
	char error[CONFIG_ERROR_SIZE];
	int log;

	if (why != NULL) {
		refuse_reload(why);
		return;
	}
	if ((log = open_audit_log(next->config->audit_log, error)) == -1) {
		keys_abort();
		refuse_reload(error);
		return;
	}
	keys_commit();
	setup_free(setup);
	setup = next;
	next = NULL;
	close(audit_log);
	children_send_log(audit_log = log);
	children_send_access(setup);
	children_send_store_key(setup);
	setup_send(setup, engine);
	log_info("reloaded %s", setup->path);
}

static int
on_reload(void *arg UNUSED, struct msg *msg UNUSED)
{
	char error[CONFIG_ERROR_SIZE];

	if (!keys_ready || next != NULL)
		return (-1);
	if ((next = setup_read(setup->path, default_config, error)) == NULL ||
	    setup_can_follow(setup, next, error) == -1 ||
	    children_try_tls(next, error) == -1 ||
	    setup_pin(next, state.pins, error) == -1)
		refuse_reload(error);
	else
		keys_load(
		    next->config, &next->text, KEYS_WHOLE, on_next_loaded);
	return (0);
}

static int
on_keep(void *arg UNUSED, struct msg *msg)
{
	const struct pin *pin;
	uint64_t number;

	memcpy(&number, msg->data, sizeof(number));
	if (number == 0 ||
	    (pin = setup_keep(setup, state.pins, number)) == NULL)
		return (-1);
	peer_send(engine, ENGINE_KEPT, 0, -1, pin, sizeof(*pin));
	return (0);
}

static int
on_stopped(void *arg UNUSED, struct msg *msg)
{
	if (!stopping)
		return (-1);
	if (msg->id == 0)
		log_info("stopped");
	else
		log_warnx("stopped, but %u sandbox%s not saved", msg->id,
		    msg->id == 1 ? " was" : "es were");
	finish(msg->id != 0);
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
	children_stop(GRACE_AT_RESTART);
	engine = NULL;
	keys_ready = 0;
	hangup_missed |= next != NULL;
	setup_free(next);
	next = NULL;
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

static void
on_keyd_closed(const char *why)
{
	if (why != NULL) {
		log_warnx("keyd: %s", why);
		recover();
	}
}

static const struct peer_handler engine_handlers[] = {
	{ PARENT_READY, BODY_NONE, NO_FD, on_ready },
	{ PARENT_RELOAD, BODY_NONE, NO_FD, on_reload },
	{ PARENT_KEEP, BODY_IS(uint64_t), NO_FD, on_keep },
	{ PARENT_STOPPED, BODY_NONE, NO_FD, on_stopped },
	{ 0 },
};
static const struct peer_ops engine_ops = { "engine", engine_handlers,
	on_engine_closed };

static void
pass_signal(void)
{
	peer_send(
	    engine, stopping ? ENGINE_STOP : ENGINE_HANGUP, 0, -1, NULL, 0);
	hangup_missed = 0;
}

static void
on_loaded(const char *error)
{
	if (error != NULL) {
		log_warnx("%s", error);
		recover();
		return;
	}
	keys_commit();
	keys_ready = 1;
	if (stopping || hangup_missed)
		pass_signal();
}

static void
on_restart(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	started_at = monotonic_ms();
	engine = children_start(
	    &state, setup, audit_log, &engine_ops, on_keyd_closed);
	keys_load(setup->config, &setup->text,
	    ever_ready || stopping ? KEYS_RECOVER : KEYS_WHOLE, on_loaded);
}

/* Nothing is lost: the next start adopts what has not been saved. */
static void
on_stop_timeout(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	log_warnx("cannot stop within stop_timeout; VMs may still run");
	finish(1);
}

/* Apart from a reload, which a half-edited config could hold up. */
static void
reopen_audit_log(void)
{
	char error[CONFIG_ERROR_SIZE];
	int log;

	if ((log = open_audit_log(setup->config->audit_log, error)) == -1) {
		log_warnx("%s", error);
		return;
	}
	close(audit_log);
	audit_log = log;
	if (engine != NULL)
		children_send_log(log);
}

static void
on_signal(int sig, short what UNUSED, void *arg UNUSED)
{
	if (sig == SIGCHLD) {
		if (children_reap())
			recover();
		return;
	}
	if (sig == SIGUSR1) {
		reopen_audit_log();
		return;
	}
	if (stopping)
		return;
	if ((stopping = sig != SIGHUP))
		loop_add(loop_timer(on_stop_timeout, NULL),
		    setup->config->stop_timeout);
	if (keys_ready)
		pass_signal();
	else if (stopping)
		keys_hurry();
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
	/* The environment may hold secrets. */
	if (prctl(PR_SET_DUMPABLE, 0) == -1)
		fatal("prctl");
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
	static const int signals[] = { SIGCHLD, SIGHUP, SIGINT, SIGTERM,
		SIGUSR1 };
	char error[CONFIG_ERROR_SIZE];

	if (geteuid() != 0)
		fatalx("need root, to make namespaces and jails");
	prepare_process();
	state_open(&state, setup->config);

	/* A spell of emulation does not change what a folder has on KVM. */
	if (setup->config->vmm.accel != ACCEL_EMULATE)
		driver_remember(state.dir, setup->vmmd.driver);
	if ((audit_log = open_audit_log(setup->config->audit_log, error)) == -1)
		fatalx("%s", error);
	if (setup_pin(setup, state.pins, error) == -1)
		log_warnx("%s", error);
	if (setup->config->api.listen != NULL)
		access_listener(setup->config);
	if (setup->config->cluster.node != NULL)
		access_node_listener(setup->config);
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

/* Without our name in front, so that editors can follow it. */
static _Noreturn void
conclude_check(const char *error)
{
	char line[4 * CONFIG_ERROR_SIZE] = "configuration OK";

	if (error != NULL)
		text_escape(line, sizeof(line), error, strlen(error), 0);
	fprintf(stderr, "%s\n", line);
	exit(error != NULL);
}

static _Noreturn void
on_checked(const char *error)
{
	children_stop(GRACE_AT_EXIT);
	conclude_check(error);
}

static _Noreturn void
on_checker_closed(const char *why)
{
	fatalx("keyd: %s", why != NULL ? why : "it could not start");
}

/* Only root can confine a keyd, to look at what the files hold. */
static _Noreturn void
check_config(void)
{
	char error[CONFIG_ERROR_SIZE];

	if (setup_pin(setup, -1, error) == -1)
		log_warnx("warning: %s", error);
	if (keys_check_sources(setup->config, error) == -1)
		conclude_check(error);
	if (geteuid() != 0)
		conclude_check(NULL);
	prepare_process();
	keys_attach(children_start_keyd(setup), on_checker_closed);
	keys_load(setup->config, &setup->text, KEYS_DRY_RUN, on_checked);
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
	char error[CONFIG_ERROR_SIZE];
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

	if ((setup = setup_read(path, default_config, error)) == NULL ||
	    children_try_tls(setup, error) == -1)
		conclude_check(error);
	if (check)
		check_config();
	run(foreground);
}
