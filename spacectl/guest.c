/*
 * What an agent answers.  This runs in a reader, confined, and believes none of
 * it.
 */

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/record.h"
#include "base/text.h"
#include "base/util.h"
#include "ipc/attr.h"
#include "ipc/msg.h"
#include "proto/agent.h"
#include "args.h"
#include "guest.h"
#include "output.h"
#include "reader.h"

#define LISTING_MAX   (16 * MIB)
#define PROCESSES_MAX 16384
#define COMMAND_SHOWN 200 /* bytes of it in the table; JSON has them all */

int
guest_nonsense(void)
{
	log_warnx("the sandbox's agent broke the protocol; "
		  "the sandbox can still be destroyed");
	return (FAILED);
}

static int
refusal(const struct attrs *attrs)
{
	const char *text = attrs_string(attrs, A_TEXT);
	uint64_t status = attrs_number(attrs, A_STATUS, 0);

	log_warnx("%s", text != NULL ? text : "the sandbox's agent refused");
	return (status == 126 || status == 127 ? (int)status : FAILED);
}

int
guest_next(int stream, struct answer *a)
{
	static struct buf store;
	int rv;

	rv = msg_read(stream, &a->msg, &store, AGENT_DATA_MAX);
	fd_close(&a->msg.fd);
	if (rv == -1 && errno == EAGAIN) {
		log_warnx("the sandbox's agent does not answer; "
			  "see \"spacectl console\"");
		a->status = FAILED;
	} else if (rv != 1)
		a->status = rv == -1 && errno == EMSGSIZE ? guest_nonsense() :
							    LOST;
	else if (a->msg.type != AGENT_STDOUT && a->msg.type != AGENT_STDERR &&
	    attrs_parse(&a->attrs, a->msg.data, a->msg.len) == -1)
		a->status = guest_nonsense();
	else if (a->msg.type == AGENT_ERROR)
		a->status = refusal(&a->attrs);
	else
		return (1);
	return (0);
}

/* For an operation that runs no command, and so cannot end in 126 or 127. */
static int
plain_failure(const struct answer *a)
{
	return (a->status == LOST ? LOST : FAILED);
}

/* As a shell gives it, or -1 if there is none that makes sense. */
static int
exit_status(const struct attrs *attrs)
{
	uint64_t sig = attrs_number(attrs, A_SIGNAL, 0);
	uint64_t status = attrs_number(attrs, A_STATUS, UINT64_MAX);

	if (sig != 0)
		return (sig < NSIG ? EXIT_SIGNAL + (int)sig : -1);
	return (status <= UINT8_MAX ? (int)status : -1);
}

/* Say what the status alone does not. */
static void
explain_exit(const struct attrs *attrs, int status)
{
	if (attrs_number(attrs, A_OOM_KILLS, 0) > 0)
		log_warnx("out of memory: %s was killed; use less, or a "
			  "template with more memory",
		    status == EXIT_SIGNAL + SIGKILL ?
			"the command" :
			"a process that the command started");
	if (attrs_number(attrs, A_UNFINISHED, 0))
		log_warnx("the command has exited, but processes that it left "
			  "running may write more; wait for them in the "
			  "command, or send their output to a file");
}

/* Unlike write_all(), this copes with a caller's non-blocking descriptor. */
static int
write_output(int fd, const char *data, size_t len)
{
	ssize_t n;

	while (len > 0) {
		if ((n = write(fd, data, len)) != -1) {
			data += n;
			len -= n;
		} else if (errno == EAGAIN)
			poll(&(struct pollfd){ fd, POLLOUT }, 1, -1);
		else if (errno != EINTR)
			return (-1);
	}
	return (0);
}

int
guest_relay(int stream, UNUSED const void *unused)
{
	int unwritable[STDERR_FILENO + 1] = { 0 }, fd, status;
	struct answer a;
	uint64_t count;

	while (guest_next(stream, &a)) {
		switch (a.msg.type) {
		case AGENT_STDOUT:
		case AGENT_STDERR:
			fd = a.msg.type == AGENT_STDOUT ? STDOUT_FILENO :
							  STDERR_FILENO;
			if (!unwritable[fd] &&
			    write_output(fd, a.msg.data, a.msg.len) == -1) {
				unwritable[fd] = 1;
				reader_report(EVENT_UNWRITABLE, errno);
			}
			break;
		case AGENT_STARTED:
			reader_report(EVENT_STARTED,
			    (attrs_number(&a.attrs, A_TTY, 0) ? STARTED_TTY :
								0) |
				(attrs_number(&a.attrs, A_STDIN, 0) ?
					STARTED_STDIN :
					0));
			break;
		case AGENT_CREDIT:
			count = attrs_number(&a.attrs, A_COUNT, 0);
			reader_report(EVENT_CREDIT,
			    count < AGENT_STDIN_WINDOW ? count :
							 AGENT_STDIN_WINDOW);
			break;
		case AGENT_DROPPED:
			log_warnx("%" PRIu64 " bytes of output were dropped "
				  "while nobody was attached",
			    attrs_number(&a.attrs, A_COUNT, 0));
			break;
		case AGENT_EXIT:
			if ((status = exit_status(&a.attrs)) == -1)
				return (guest_nonsense());
			explain_exit(&a.attrs, status);
			return (status);
		default:
			return (guest_nonsense());
		}
	}
	return (a.status);
}

int
guest_print_output(int stream, UNUSED const void *unused)
{
	struct answer a;

	while (guest_next(stream, &a)) {
		if (a.msg.type == AGENT_OK)
			return (0);
		if (a.msg.type == AGENT_DROPPED)
			log_warnx("%" PRIu64
				  " earlier bytes of output were dropped",
			    attrs_number(&a.attrs, A_COUNT, 0));
		else if (a.msg.type != AGENT_STDOUT &&
		    a.msg.type != AGENT_STDERR)
			return (guest_nonsense());
		else if (write_output(a.msg.type == AGENT_STDOUT ?
				 STDOUT_FILENO :
				 STDERR_FILENO,
			     a.msg.data, a.msg.len) == -1) {
			log_warn("the command's output");
			return (FAILED);
		}
	}
	return (plain_failure(&a));
}

int
guest_expect_ok(int stream, UNUSED const void *unused)
{
	struct answer a;

	if (!guest_next(stream, &a))
		return (plain_failure(&a));
	return (a.msg.type == AGENT_OK ? 0 : guest_nonsense());
}

static int
process_id(const struct answer *a, uint32_t type)
{
	uint64_t pid;

	if (a->msg.type != type)
		return (0);
	pid = attrs_number(&a->attrs, A_PID, 0);
	return (pid <= INT32_MAX ? (int)pid : 0);
}

int
guest_print_pid(int stream, const void *json)
{
	struct answer a;
	int pid;

	if (!guest_next(stream, &a))
		return (a.status);
	if ((pid = process_id(&a, AGENT_STARTED)) == 0)
		return (guest_nonsense());
	printf(*(const int *)json ? "{\n  \"pid\": %d\n}\n" : "%d\n", pid);
	return (0);
}

/* JSON cannot hold stray bytes, so they are escaped there too. */
static json_t *
guest_string(const char *text)
{
	json_t *string;
	char *escaped;

	if (text == NULL)
		return (json_null());
	escaped = output_escape(text, strlen(text), TEXT_KEEP_LINES);
	string = json_string(escaped);
	free(escaped);
	return (string);
}

static json_t *
describe_process(int pid, const struct attrs *attrs)
{
	json_t *command = json_array();
	int status = exit_status(attrs);
	char started[TIME_SIZE];

	ATTR_FOREACH(arg, attrs, A_ARG)
		json_array_append_new(command, guest_string(arg.value));
	text_time(started, attrs_number(attrs, A_TIME, 0) / 1000000);
	return (json_pack("{si ss so so so so ss sb sb}", "pid", pid, "state",
	    status == -1 ? "running" : "exited", "status",
	    status == -1 ? json_null() : json_integer(status), "command",
	    command, "user", guest_string(attrs_string(attrs, A_USER)), "cwd",
	    guest_string(attrs_string(attrs, A_CWD)), "started", started, "tty",
	    attrs_number(attrs, A_TTY, 0) != 0, "out_of_memory",
	    attrs_number(attrs, A_OOM_KILLS, 0) > 0));
}

static void
add_command(struct table *t, const json_t *command)
{
	struct buf line = { 0 };
	const json_t *arg;
	size_t i;

	json_array_foreach(command, i, arg) {
		buf_add(&line, " ", i > 0);
		buf_add(&line, json_string_value(arg), json_string_length(arg));
	}
	buf_add(&line, "", 1);
	table_add(t, "%.*s%s", COMMAND_SHOWN, line.data,
	    line.len > COMMAND_SHOWN + 1 ? "..." : "");
	buf_free(&line);
}

static void
print_processes(const json_t *list)
{
	struct table t = table_with_heading("PID USER STATE STARTED COMMAND");
	const json_t *p;
	size_t i;

	json_array_foreach(list, i, p) {
		table_add(&t, "%" PRId64, record_number(p, "pid"));
		table_add(&t, "%s", field_text(p, "user"));
		if (record_is(p, "state", "running"))
			table_add(&t, "running");
		else
			table_add(&t, "exited %" PRId64 "%s",
			    record_number(p, "status"),
			    record_flag(p, "out_of_memory") ?
				" (out of memory)" :
				"");
		table_add(&t, "%.19sZ", field_text(p, "started"));
		add_command(&t, json_object_get(p, "command"));
	}
	table_print(&t);
}

static int
read_processes(int stream, json_t *list)
{
	struct answer a;
	size_t total = 0;
	int pid;

	while (guest_next(stream, &a)) {
		if (a.msg.type == AGENT_OK)
			return (0);
		if ((pid = process_id(&a, AGENT_PROCESS)) == 0 ||
		    (total += a.msg.len) > LISTING_MAX ||
		    json_array_size(list) >= PROCESSES_MAX)
			return (guest_nonsense());
		json_array_append_new(list, describe_process(pid, &a.attrs));
	}
	return (plain_failure(&a));
}

int
guest_print_processes(int stream, const void *json)
{
	json_t *list = json_array();
	int status;

	if ((status = read_processes(stream, list)) == 0) {
		if (*(const int *)json)
			output_json(list);
		else
			print_processes(list);
	}
	json_decref(list);
	return (status);
}
