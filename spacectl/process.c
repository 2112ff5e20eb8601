/* The commands about a guest's processes.  Their answers go to a reader. */

#include <sys/socket.h>

#include <signal.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/record.h"
#include "base/util.h"
#include "client.h"
#include "commands.h"
#include "denials.h"
#include "guest.h"
#include "output.h"
#include "reader.h"
#include "session.h"
#include "terminal.h"
#include "writes.h"

#define ANSWER_SECONDS 30 /* for what an agent should answer at once */

static int
ask_agent(const struct args *args, uint32_t type, struct buf *request,
    int (*fn)(int, const void *))
{
	const struct timeval patience = { ANSWER_SECONDS };
	int json = args_has(args, OPT_JSON), stream;

	if ((stream = client_stream(type, request, NULL)) != -1)
		setsockopt(stream, SOL_SOCKET, SO_RCVTIMEO, &patience,
		    sizeof(patience));
	return (reader_run(&(struct reader_task){ fn, &json }, stream));
}

static void
describe_terminal(struct buf *request)
{
	const char *term = getenv("TERM");
	char *pair;

	attr_add_number(request, A_TTY, 1);
	if (terminal_size(request) == -1) {
		attr_add_number(request, A_ROWS, 24);
		attr_add_number(request, A_COLS, 80);
	}
	pair = xasprintf(
	    "TERM=%s", term != NULL && *term != '\0' ? term : "xterm");
	attr_add_string(request, A_ENV, pair);
	free(pair);
}

static int
execute(
    const struct args *args, const char *sandbox, char *const *argv, int flags)
{
	uint64_t timeout = args->options[OPT_TIMEOUT].number;
	int64_t began = monotonic_ms();
	int64_t timeout_at = timeout > 0 ? began + timeout : 0;
	struct buf request = client_about(sandbox);
	uint64_t token;
	int status, stream;

	for (; *argv != NULL; argv++)
		attr_add_string(&request, A_ARG, *argv);
	if (flags & SESSION_STDIN)
		attr_add_number(&request, A_STDIN, 1);
	/* Before the user's variables, so that their TERM wins. */
	if (flags & SESSION_TTY)
		describe_terminal(&request);
	args_encode(args, OPTS_PROCESS | OPTS_HISTORY | OPT(DETACH), &request);
	if (args->title != NULL)
		attr_add_string(&request, A_TITLE, args->title);

	if (args_has(args, OPT_DETACH))
		return (ask_agent(args, CTL_EXEC, &request, guest_print_pid));
	if ((stream = client_stream(CTL_EXEC, &request, &token)) == -1)
		return (client_failed());
	status = session_run(stream, flags, timeout_at);
	if (status > 0 &&
	    (status <= EXIT_SIGNAL || status > EXIT_SIGNAL + NSIG))
		denials_report(sandbox, began);
	/* Or its timeout would be taken for that of the check that follows. */
	if (args_has(args, OPT_CHECK))
		client_release(token);
	return (status);
}

static int
session_flags(const struct args *args)
{
	return ((args_has(args, OPT_STDIN) ? SESSION_STDIN : 0) |
	    (args_has(args, OPT_TTY) ? SESSION_TTY : 0));
}

/* All that it prints goes to standard error, apart from the command's data. */
static int
run_check(const struct args *args, const char *sandbox)
{
	char *script = xstrdup(args->options[OPT_CHECK].text);
	char *const argv[] = { "/bin/sh", "-c", script, NULL };
	int output, status;

	if ((output = dup(STDOUT_FILENO)) == -1 ||
	    dup2(STDERR_FILENO, STDOUT_FILENO) == -1)
		fatal("dup");
	status = execute(args, sandbox, argv, 0);
	if (dup2(output, STDOUT_FILENO) == -1)
		fatal("dup");
	close(output);
	free(script);
	return (status);
}

/* Why what began then and ended with that status failed, or NULL. */
static char *
explain(const struct args *args, const char *what, int status, int64_t began)
{
	int64_t timeout = args->options[OPT_TIMEOUT].number;

	if (status == 0)
		return (NULL);
	if (status == FAILED)
		return (xasprintf("the %s could not finish", what));
	if (status == EXIT_TIMEOUT && timeout > 0 &&
	    monotonic_ms() - began >= timeout)
		return (xasprintf("the %s timed out", what));
	return (xasprintf("the %s exited with status %d", what, status));
}

/* Keep the work, or undo it if there is a reason.  Returns 0 or FAILED. */
static int
judge(const char *reason)
{
	struct buf request = { 0 };
	json_t *answer = NULL;
	int rewound;

	if (reason != NULL)
		attr_add_string(&request, A_TEXT, reason);
	/* Only the connection that began a rewind can end it. */
	if (client_fd() != -1)
		answer = client_json(CTL_REWIND_END, &request);
	buf_free(&request);
	if (answer == NULL) {
		log_warnx("%s, but %s: %s",
		    reason != NULL ? reason : "the command succeeded",
		    reason != NULL ? "the rewind is not confirmed" :
				     "its work may have been undone",
		    client_why());
		return (FAILED);
	}
	rewound = record_flag(answer, "rewound");
	if (rewound)
		log_warnx("rewound, since %s",
		    reason != NULL ? reason :
				     "the guest died after the command");
	else if (reason != NULL)
		log_warnx("%s, but the sandbox was not rewound", reason);
	writes_warn(answer);
	json_decref(answer);
	return (rewound == (reason != NULL) ? 0 : FAILED);
}

/* The daemon rewinds by itself if this process dies on the way. */
static int
run_on_trial(const struct args *args, const char *sandbox, char *const *argv)
{
	struct buf request = client_about(sandbox);
	struct msg reply;
	sigset_t mask;
	int64_t began;
	char *reason;
	int status;

	if (client_call(CTL_REWIND_BEGIN, &request, &reply) == -1)
		return (client_failed());
	sigprocmask(SIG_SETMASK, NULL, &mask);
	began = monotonic_ms();
	status = execute(args, sandbox, argv, session_flags(args));
	reason = explain(args, "command", status, began);
	if (status == 0 && args_has(args, OPT_CHECK) && client_fd() != -1) {
		began = monotonic_ms();
		reason = explain(
		    args, "check", run_check(args, sandbox), began);
		status = reason != NULL ? EXIT_FAILURE : 0;
	}
	/* No session is left to catch signals. */
	sigprocmask(SIG_SETMASK, &mask, NULL);
	if (judge(reason) == FAILED)
		status = FAILED;
	free(reason);
	return (status);
}

static int
run_as_asked(const struct args *args, const char *sandbox, char *const *argv)
{
	if (args_has(args, OPT_REWIND) || args_has(args, OPT_CHECK))
		return (run_on_trial(args, sandbox, argv));
	return (execute(args, sandbox, argv, session_flags(args)));
}

int
command_exec(const struct args *args)
{
	return (run_as_asked(args, args->words[0], args->words + 1));
}

/* The sandbox is tied to the connection, so exiting is what destroys it. */
int
command_run(const struct args *args)
{
	struct buf request = { 0 };
	json_t *sandbox;
	int status;

	if (args_has(args, OPT_DETACH))
		return (args_misuse(
		    args, "run cannot detach; use create, and then exec -d"));
	args_encode(args, OPTS_CREATE | OPT(ENV), &request);
	attr_add_number(&request, A_TIED, 1);
	if ((sandbox = client_json(CTL_CREATE, &request)) == NULL)
		return (client_failed());
	status = run_as_asked(args, field_text(sandbox, "id"), args->words);
	json_decref(sandbox);
	return (status);
}

int
command_shell(const struct args *args)
{
	static char *const argv[] = { "/bin/sh", "-c",
		"command -v bash >/dev/null && exec bash -l; exec /bin/sh -l",
		NULL };
	int tty = isatty(STDIN_FILENO) && isatty(STDOUT_FILENO);

	return (execute(args, args->words[0], argv,
	    SESSION_STDIN | (tty ? SESSION_TTY : 0)));
}

/* From SANDBOX PID.  Returns 0, or the exit status for wrong usage. */
static int
about_process(const struct args *args, struct buf *request)
{
	uint64_t pid;

	if (units_parse_number(args->words[1], 1, INT32_MAX, &pid) == -1)
		return (args_misuse(args,
		    "PID must be a number; \"spacectl ps SANDBOX\" lists "
		    "them"));
	*request = client_about(args->words[0]);
	attr_add_number(request, A_PID, pid);
	return (0);
}

int
command_attach(const struct args *args)
{
	struct buf request;
	int status, stream;

	if ((status = about_process(args, &request)) != 0)
		return (status);
	if ((stream = client_stream(CTL_ATTACH, &request, NULL)) == -1)
		return (client_failed());
	return (session_run(stream,
	    SESSION_ATTACHED | SESSION_TTY |
		(args_has(args, OPT_NO_STDIN) ? 0 : SESSION_STDIN),
	    0));
}

int
command_output(const struct args *args)
{
	struct buf request;
	int status;

	if ((status = about_process(args, &request)) != 0)
		return (status);
	return (ask_agent(args, CTL_OUTPUT, &request, guest_print_output));
}

int
command_wait(const struct args *args)
{
	struct buf request;
	int status;

	if ((status = about_process(args, &request)) != 0)
		return (status);
	return (reader_run(&(struct reader_task){ guest_relay },
	    client_stream(CTL_WAIT, &request, NULL)));
}

int
command_kill(const struct args *args)
{
	struct buf request;
	int status;

	if (args->count < 2)
		return (args_misuse(args,
		    "kill signals one process; to end a whole sandbox, "
		    "use \"spacectl destroy\""));
	if ((status = about_process(args, &request)) != 0)
		return (status);
	if (args_has(args, OPT_SIGNAL))
		args_encode(args, OPT(SIGNAL), &request);
	else
		attr_add_number(&request, A_SIGNAL, SIGTERM);
	return (ask_agent(args, CTL_KILL, &request, guest_expect_ok));
}

int
command_ps(const struct args *args)
{
	struct buf request;

	if (args->count == 0)
		return (args_misuse(args,
		    "ps lists one sandbox's commands; for the sandboxes, "
		    "use \"spacectl list\""));
	/* Even gmtime(3) opens the zone file, which a reader cannot. */
	tzset();
	request = client_about(args->words[0]);
	return (ask_agent(args, CTL_PS, &request, guest_print_processes));
}
