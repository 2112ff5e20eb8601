/*
 * MCP's tools.  Their arguments are a model's, which a guest may have talked
 * into anything, while this process may be root's.  So they reach only this
 * server's own sandboxes and snapshots, and never choose a template or groups.
 */

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client.h"
#include "commands.h"
#include "mcp.h"
#include "output.h"
#include "util.h"

#define TIMEOUT_MS     300000 /* unless --timeout or the call gives another */
#define PARAMETERS_MAX 5
#define WORDS_MAX      16

/* The guest's /bin/sh runs these, with the tool's arguments as its own. */
#define SCRIPT_RUN                                               \
	"command -v bash >/dev/null && exec bash -c -- \"$1\"; " \
	"exec /bin/sh -c -- \"$1\""
#define SCRIPT_PATH "case $1 in '~/'*) path=$HOME${1#?} ;; *) path=$1 ;; esac; "
#define SCRIPT_READ SCRIPT_PATH "exec sed -n \"$2\" <\"$path\""
#define SCRIPT_WRITE                                                           \
	SCRIPT_PATH "case $path in ?*/*) mkdir -p -- \"${path%/*}\" || exit; " \
		    "esac; exec cat >\"$path\""

enum type { WORD, CONTENT, POSITIVE, BOOLEAN };

static const struct {
	const char *schema, *wanted;
} types[] = {
	[WORD] = { "string", "a string that is not empty and has no NUL" },
	[CONTENT] = { "string", "a string" },
	[POSITIVE] = { "integer", "a whole number from 1 to 2147483647" },
	[BOOLEAN] = { "boolean", "true or false" },
};

struct parameter {
	const char *name;
	enum type type;
	int required;
	const char *help;
};

/* A call whose arguments have been checked. */
struct use {
	const struct mcp_call *call;
	const json_t *given;
	const char *sandbox;
};

struct tool {
	const char *name;
	void (*fn)(const struct use *);
	enum { READS, ADDS, CHANGES } effect;
	const char *help;
	struct parameter parameters[PARAMETERS_MAX + 1];
};

static const struct args *options;
static char *main_sandbox;	     /* NULL until one is needed */
static json_t *branches, *snapshots; /* their ids are the keys */

PRINTF_LIKE(3, 4)
static void
answer(const struct use *use, int failed, const char *fmt, ...)
{
	va_list ap;

	va_start(ap, fmt);
	rpc_answer(use->call, failed, json_vsprintf(fmt, ap));
	va_end(ap);
}

static const char *
text_of(const struct use *use, const char *name)
{
	return (json_string_value(json_object_get(use->given, name)));
}

static uint64_t
number_of(const struct use *use, const char *name, uint64_t otherwise)
{
	const json_t *value = json_object_get(use->given, name);

	return (json_is_number(value) ? (uint64_t)json_number_value(value) :
					otherwise);
}

/* The daemon's answer, or NULL once the call has been told why not. */
static json_t *
ask_daemon(const struct use *use, uint32_t type, struct buf *request)
{
	json_t *result;
	char *why;

	if ((result = client_json(type, request)) == NULL) {
		why = output_escape(client_why(), strlen(client_why()), 0);
		answer(use, 1, "%s", why);
		free(why);
	}
	return (result);
}

/* The user's --timeout is also the most that a call may ask for. */
static uint64_t
timeout_of(const struct use *use)
{
	uint64_t asked = 1000 * number_of(use, "timeout", 0);
	uint64_t limit = options->options[OPT_TIMEOUT].number;

	if (args_has(options, OPT_TIMEOUT))
		return (asked == 0 || (limit != 0 && asked > limit) ? limit :
								      asked);
	return (asked != 0 ? asked : TIMEOUT_MS);
}

/* Run a script, with one or two arguments, as a job. */
static void
execute(const struct use *use, const char *script, const char *first,
    const char *second, const char *silence)
{
	const json_t *input = json_object_get(use->given, "content");
	const char *argv[WORDS_MAX] = { "exec", "--timeout" };
	const char *workdir = text_of(use, "workdir");
	char timeout[UNITS_SIZE];
	struct args exec, merged;
	size_t n = 2;

	snprintf(timeout, sizeof(timeout), "%" PRIu64 "ms", timeout_of(use));
	argv[n++] = timeout;
	if (input != NULL)
		argv[n++] = "--interactive";
	if (json_is_true(json_object_get(use->given, "rewind")))
		argv[n++] = "--rewind";
	if (workdir != NULL) {
		argv[n++] = "--workdir";
		argv[n++] = workdir;
	}
	memcpy(argv + n,
	    (const char *[]){
		use->sandbox, "/bin/sh", "-c", script, "sh", first, second },
	    7 * sizeof(*argv));
	if (args_parse(&exec, commands, (char **)argv) == -1)
		answer(use, 1, "%s", exec.why);
	else {
		merged = exec;
		merged.options[OPT_USER] = options->options[OPT_USER];
		merged.options[OPT_ENV] = options->options[OPT_ENV];
		if (workdir == NULL)
			merged.options[OPT_WORKDIR] =
			    options->options[OPT_WORKDIR];
		job_start(use->call,
		    &(struct job_spec){ &merged, json_string_value(input),
			json_string_length(input), silence });
	}
	args_free(&exec);
}

static void
tool_run(const struct use *use)
{
	execute(use, SCRIPT_RUN, text_of(use, "command"), NULL, "[no output]");
}

static void
tool_read(const struct use *use)
{
	uint64_t first = number_of(use, "first_line", 1);
	uint64_t last = number_of(use, "last_line", INT32_MAX);
	char lines[64];

	if (last < first) {
		answer(use, 1, "last_line comes before first_line");
		return;
	}
	snprintf(
	    lines, sizeof(lines), "%" PRIu64 ",$p;%" PRIu64 "q", first, last);
	execute(use, SCRIPT_READ, text_of(use, "path"), lines, "[no lines]");
}

static void
tool_write(const struct use *use)
{
	execute(use, SCRIPT_WRITE, text_of(use, "path"), NULL, "written");
}

static void
tool_snapshot(const struct use *use)
{
	struct buf request = client_about(use->sandbox);
	json_t *made;

	if ((made = ask_daemon(use, CTL_SNAPSHOT, &request)) == NULL)
		return;
	json_object_set_new(snapshots, field_text(made, "id"), json_true());
	answer(use, 0, "%s", field_text(made, "id"));
	json_decref(made);
}

static void
tool_rollback(const struct use *use)
{
	const char *snapshot = text_of(use, "snapshot");
	struct buf request;
	json_t *result;

	if (snapshot != NULL && json_object_get(snapshots, snapshot) == NULL) {
		answer(use, 1, "snapshot must be an id from the tool snapshot");
		return;
	}
	request = client_about(use->sandbox);
	if (snapshot != NULL)
		attr_add_string(&request, A_SNAPSHOT, snapshot);
	if ((result = ask_daemon(use, CTL_ROLLBACK, &request)) != NULL)
		answer(use, 0, "rolled back");
	json_decref(result);
}

static void
tool_branch(const struct use *use)
{
	struct buf request = client_about(use->sandbox), ids = { 0 };
	json_t *made, *branch;
	const char *id;
	size_t i;

	attr_add_number(&request, A_COUNT, number_of(use, "count", 1));
	attr_add_number(&request, A_TIED, 1);
	if ((made = ask_daemon(use, CTL_BRANCH, &request)) == NULL)
		return;
	json_array_foreach(made, i, branch) {
		id = field_text(branch, "id");
		json_object_set_new(branches, id, json_true());
		buf_add(&ids, "\n", i > 0);
		buf_add(&ids, id, strlen(id));
	}
	answer(use, 0, "%.*s", (int)ids.len, ids.data);
	buf_free(&ids);
	json_decref(made);
}

static void
tool_destroy(const struct use *use)
{
	int is_main = use->sandbox == main_sandbox;
	struct buf request;
	json_t *result;

	if (is_main && options->count > 0) {
		answer(use, 1, "the main sandbox is the user's, and stays");
		return;
	}
	request = client_about(use->sandbox);
	if ((result = ask_daemon(use, CTL_DESTROY, &request)) != NULL)
		answer(use, 0, "destroyed");
	json_decref(result);
	/* Even after a refusal, which means that it was gone already. */
	if (is_main) {
		free(main_sandbox);
		main_sandbox = NULL;
	} else
		json_object_del(branches, use->sandbox);
}

/* clang-format off */
#define SANDBOX { "sandbox", WORD, 0, \
	"An id from the tool branch. Leave it out for the main sandbox." }
#define PATH { "path", WORD, 1, \
	"The file: absolute, or relative to where commands start." }

static const struct tool tools[] = {
	{ "run", tool_run, CHANGES,
	    "Run a shell command in the sandbox. Returns its output and errors "
	    "together, and its exit status unless that is 0. Each call has a "
	    "new shell, but files and background processes stay. The middle of "
	    "a long output is left out.",
	    { { "command", WORD, 1, "For bash, or sh if there is none." },
	      { "workdir", WORD, 0, "The folder to run it in." },
	      { "timeout", POSITIVE, 0, "Seconds after which it is killed." },
	      { "rewind", BOOLEAN, 0, "If the command fails, undo all that "
		"happened in the sandbox since it began." },
	      SANDBOX } },
	{ "read_file", tool_read, READS,
	    "Read a text file in the sandbox. The middle of a long one is left "
	    "out: ask for fewer lines to see it. Bytes that are not printable, "
	    "carriage returns too, are shown as \\xNN.",
	    { PATH,
	      { "first_line", POSITIVE, 0, "Counted from 1." },
	      { "last_line", POSITIVE, 0, "By default the file's last." },
	      SANDBOX } },
	{ "write_file", tool_write, CHANGES,
	    "Make or replace a file in the sandbox, and any missing folders.",
	    { PATH, { "content", CONTENT, 1, "The whole text." }, SANDBOX } },
	{ "snapshot", tool_snapshot, ADDS,
	    "Save the sandbox's files, memory and running processes. Returns "
	    "an id for the tool rollback.",
	    { SANDBOX } },
	{ "rollback", tool_rollback, CHANGES,
	    "Return the sandbox to a snapshot, however broken it is. All that "
	    "happened in it since is lost.",
	    { { "snapshot", WORD, 0,
		"An id from the tool snapshot. By default the latest." },
	      SANDBOX } },
	{ "branch", tool_branch, ADDS,
	    "Copy the sandbox with its running processes, to try several "
	    "things side by side. Returns an id on each line, which the other "
	    "tools take as their sandbox.",
	    { { "count", POSITIVE, 0, "How many copies. By default one." },
	      SANDBOX } },
	{ "destroy", tool_destroy, CHANGES,
	    "Destroy a branch, or the main sandbox, in which case the next "
	    "call gets a fresh one.",
	    { SANDBOX } },
};
/* clang-format on */

static json_t *
describe_tool(const struct tool *tool)
{
	json_t *properties = json_object(), *required = json_array(), *schema;

	for (const struct parameter *p = tool->parameters; p->name; p++) {
		schema = json_pack("{ss ss}", "type", types[p->type].schema,
		    "description", p->help);
		if (p->type == POSITIVE)
			json_object_set_new(schema, "minimum", json_integer(1));
		json_object_set_new(properties, p->name, schema);
		if (p->required)
			json_array_append_new(required, json_string(p->name));
	}
	return (json_pack("{ss ss s{ss so so sb} s{sb sb}}", "name", tool->name,
	    "description", tool->help, "inputSchema", "type", "object",
	    "properties", properties, "required", required,
	    "additionalProperties", 0, "annotations", "readOnlyHint",
	    tool->effect == READS, "destructiveHint", tool->effect == CHANGES));
}

json_t *
tools_describe(void)
{
	json_t *list = json_array();

	for (size_t i = 0; i < nitems(tools); i++)
		json_array_append_new(list, describe_tool(&tools[i]));
	return (list);
}

static int
has_type(const json_t *value, enum type type)
{
	double n = json_number_value(value);

	switch (type) {
	case WORD:
		return (json_string_length(value) > 0 &&
		    strlen(json_string_value(value)) ==
			json_string_length(value));
	case CONTENT:
		return (json_is_string(value));
	case POSITIVE:
		return (n >= 1 && n <= INT32_MAX && n == (int)n);
	default:
		return (json_is_boolean(value));
	}
}

/* Models often write null for what they mean to leave out. */
static int
check_arguments(const struct use *use, const struct tool *tool)
{
	const struct parameter *p;
	const char *name;
	json_t *value;

	json_object_foreach((json_t *)use->given, name, value) {
		for (p = tool->parameters; p->name != NULL; p++)
			if (strcmp(name, p->name) == 0)
				break;
		if (p->name == NULL) {
			answer(use, 1, "%s takes no %s", tool->name, name);
			return (-1);
		}
	}
	for (p = tool->parameters; p->name != NULL; p++) {
		value = json_object_get(use->given, p->name);
		if (!p->required && (value == NULL || json_is_null(value)))
			continue;
		if (!has_type(value, p->type)) {
			answer(use, 1, "%s needs %s as %s", tool->name, p->name,
			    types[p->type].wanted);
			return (-1);
		}
	}
	return (0);
}

static int
choose_sandbox(struct use *use)
{
	struct buf request = { 0 };
	json_t *made;

	if ((use->sandbox = text_of(use, "sandbox")) != NULL) {
		if (json_object_get(branches, use->sandbox) != NULL)
			return (0);
		/* Errors name the main one, so a model may well do so too. */
		if (main_sandbox == NULL ||
		    strcmp(use->sandbox, main_sandbox) != 0) {
			answer(use, 1,
			    "sandbox must be an id from the tool branch");
			return (-1);
		}
	}
	if (main_sandbox == NULL) {
		args_encode(options, OPTS_CREATE | OPT(ENV), &request);
		attr_add_number(&request, A_TIED, 1);
		if ((made = ask_daemon(use, CTL_CREATE, &request)) == NULL)
			return (-1);
		main_sandbox = xstrdup(field_text(made, "id"));
		json_decref(made);
	}
	use->sandbox = main_sandbox;
	return (0);
}

int
tools_call(const struct mcp_call *call, const char *name, json_t *given)
{
	struct use use = { call, given };

	for (size_t i = 0; i < nitems(tools); i++) {
		if (strcmp(name, tools[i].name) != 0)
			continue;
		if (check_arguments(&use, &tools[i]) == 0 &&
		    choose_sandbox(&use) == 0)
			tools[i].fn(&use);
		return (0);
	}
	return (-1);
}

/* Returns 0, FAILED, or the exit status for wrong usage. */
int
tools_init(const struct args *args)
{
	struct buf request;
	json_t *sandbox;

	options = args;
	branches = json_object();
	snapshots = json_object();
	if (args->count == 0)
		return (0);
	for (int i = 0; i < OPT_COUNT; i++)
		if ((OPTS_CREATE >> i & 1) && args_has(args, i))
			return (args_misuse(args,
			    "give SANDBOX or options for a new one, not both"));
	request = client_about(args->words[0]);
	if ((sandbox = client_json(CTL_SHOW, &request)) == NULL)
		return (client_failed());
	main_sandbox = xstrdup(field_text(sandbox, "id"));
	json_decref(sandbox);
	return (0);
}
