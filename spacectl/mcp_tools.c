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

#include "base/record.h"
#include "base/util.h"
#include "client.h"
#include "commands.h"
#include "mcp.h"
#include "output.h"
#include "writes.h"

#define TIMEOUT_MS     300000 /* unless --timeout or the call gives another */
#define PARAMETERS_MAX 5
#define WORDS_MAX      (12 + MCP_WORDS_MAX)
#define OFFSET_MAX     9007199254740992.0 /* 2^53, the most that JSON keeps */

/* Only a renewal shows that a link between nodes was lost, so they recur. */
#define RENEW_MS  (TIE_GRACE_MS / 6)
#define REDIAL_MS 100

/* The guest's /bin/sh runs this, with the command as its argument. */
#define SCRIPT_RUN                                               \
	"command -v bash >/dev/null && exec bash -c -- \"$1\"; " \
	"exec /bin/sh -c -- \"$1\""

enum type { WORD, CONTENT, POSITIVE, OFFSET, BOOLEAN };

static const struct {
	const char *schema, *wanted;
} types[] = {
	[WORD] = { "string", "a string that is not empty and has no NUL" },
	[CONTENT] = { "string", "a string" },
	[POSITIVE] = { "integer", "a whole number from 1 to 2147483647" },
	[OFFSET] = { "integer", "a whole number from 0 up" },
	[BOOLEAN] = { "boolean", "true or false" },
};

struct parameter {
	const char *name;
	enum type type;
	int required;
	const char *help;
};

struct tool {
	const char *name;
	void (*fn)(const struct mcp_use *);
	enum { READS, ADDS, CHANGES } effect;
	const char *help;
	struct parameter parameters[PARAMETERS_MAX + 1];
};

static const struct args *options;
static char *main_sandbox; /* NULL until one is needed */
static int is_main_kept;
/* Their ids are the keys.  A branch is true if it ends with the server. */
static json_t *branches, *snapshots;
static int64_t renew_at;

void
tools_answer(const struct mcp_use *use, int failed, const char *fmt, ...)
{
	va_list ap;

	va_start(ap, fmt);
	rpc_answer(use->call, failed, json_vsprintf(fmt, ap));
	va_end(ap);
}

const char *
tools_text(const struct mcp_use *use, const char *name)
{
	return (record_text_or(use->given, name, NULL));
}

uint64_t
tools_number(const struct mcp_use *use, const char *name, uint64_t otherwise)
{
	const json_t *value = json_object_get(use->given, name);

	return (json_is_number(value) ? (uint64_t)json_number_value(value) :
					otherwise);
}

json_t *
tools_ask(const struct mcp_use *use, uint32_t type, struct buf *request)
{
	json_t *result;
	char *why;

	if ((result = client_json(type, request)) == NULL) {
		why = output_escape(client_why(), strlen(client_why()), 0);
		tools_answer(use, 1, "%s", why);
		free(why);
	}
	return (result);
}

/* The user's --timeout is also the most that a call may ask for. */
static uint64_t
timeout_of(const struct mcp_use *use)
{
	uint64_t asked = 1000 * tools_number(use, "timeout", 0);
	uint64_t limit = options->options[OPT_TIMEOUT].number;

	if (args_has(options, OPT_TIMEOUT))
		return (asked == 0 || (limit != 0 && asked > limit) ? limit :
								      asked);
	return (asked != 0 ? asked : TIMEOUT_MS);
}

/* Even in a sandbox of the user's that has no history of its own. */
static void
choose_step(struct args *exec, const char *title)
{
	static struct value on, off;

	if (on.attrs.len == 0) {
		attr_add_number(&on.attrs, A_HISTORY, 1);
		attr_add_number(&off.attrs, A_NO_HISTORY, 1);
	}
	if ((exec->title = title) == NULL)
		exec->options[OPT_NO_HISTORY] = off;
	else if (!args_has(options, OPT_NO_HISTORY))
		exec->options[OPT_HISTORY] = on;
}

void
tools_execute(const struct mcp_use *use, const char *script,
    const char *const *words, struct job_spec spec)
{
	const char *argv[WORDS_MAX + 1] = { "exec", "--timeout" };
	const char *workdir = tools_text(use, "workdir");
	char timeout[UNITS_SIZE];
	struct args exec, merged;
	size_t n = 2;

	snprintf(timeout, sizeof(timeout), "%" PRIu64 "ms", timeout_of(use));
	argv[n++] = timeout;
	if (spec.input != NULL)
		argv[n++] = "--interactive";
	if (record_flag(use->given, "rewind"))
		argv[n++] = "--rewind";
	if (workdir != NULL) {
		argv[n++] = "--workdir";
		argv[n++] = workdir;
	}
	argv[n++] = use->sandbox;
	argv[n++] = "/bin/sh";
	argv[n++] = "-c";
	argv[n++] = script;
	argv[n++] = "sh";
	while (*words != NULL)
		argv[n++] = *words++;
	if (args_parse(&exec, commands, (char **)argv) == -1) {
		tools_answer(use, 1, "%s", exec.why);
		if (spec.done != NULL)
			spec.done(spec.arg, NULL);
	} else {
		merged = exec;
		merged.options[OPT_USER] = options->options[OPT_USER];
		merged.options[OPT_ENV] = options->options[OPT_ENV];
		if (workdir == NULL)
			merged.options[OPT_WORKDIR] =
			    options->options[OPT_WORKDIR];
		choose_step(&merged, spec.title);
		spec.exec = &merged;
		job_start(use->call, &spec);
	}
	args_free(&exec);
}

static void
tool_run(const struct mcp_use *use)
{
	tools_execute(use, SCRIPT_RUN,
	    (const char *[]){ tools_text(use, "command"), NULL },
	    (struct job_spec){ .title = tools_text(use, "command") });
}

static void
tool_snapshot(const struct mcp_use *use)
{
	struct buf request = client_about(use->sandbox);
	json_t *made;

	if ((made = tools_ask(use, CTL_SNAPSHOT, &request)) == NULL)
		return;
	json_object_set_new(snapshots, field_text(made, "id"), json_true());
	tools_answer(use, 0, "%s", field_text(made, "id"));
	json_decref(made);
}

static void
tool_rollback(const struct mcp_use *use)
{
	const char *snapshot = tools_text(use, "snapshot");
	struct buf request;
	json_t *result;
	char *writes;

	if (snapshot != NULL && json_object_get(snapshots, snapshot) == NULL) {
		tools_answer(
		    use, 1, "snapshot must be an id from the tool snapshot");
		return;
	}
	request = client_about(use->sandbox);
	if (snapshot != NULL)
		attr_add_string(&request, A_SNAPSHOT, snapshot);
	if (!args_has(options, OPT_NO_HISTORY))
		attr_add_number(&request, A_HISTORY, 1);
	if ((result = tools_ask(use, CTL_ROLLBACK, &request)) == NULL)
		return;
	tools_answer(use, 0, "rolled back%s", writes = writes_describe(result));
	free(writes);
	json_decref(result);
}

static void
tool_restart(const struct mcp_use *use)
{
	struct buf request = client_about(use->sandbox);
	json_t *result;

	if ((result = tools_ask(use, CTL_RESTART, &request)) != NULL)
		tools_answer(use, 0, "restarted");
	json_decref(result);
}

static void
tool_branch(const struct mcp_use *use)
{
	struct buf request = client_about(use->sandbox), ids = { 0 };
	json_t *made, *branch;
	const char *id;
	size_t i;

	attr_add_number(&request, A_COUNT, tools_number(use, "count", 1));
	attr_add_number(
	    &request, A_NO_WRITES, record_flag(use->given, "no_writes"));
	attr_add_number(&request, A_TIED, TIE_RENEWABLE);
	if ((made = tools_ask(use, CTL_BRANCH, &request)) == NULL)
		return;
	json_array_foreach(made, i, branch) {
		id = field_text(branch, "id");
		json_object_set_new(branches, id, json_true());
		buf_add(&ids, "\n", i > 0);
		buf_add_text(&ids, id);
	}
	tools_answer(use, 0, "%.*s", (int)ids.len, ids.data);
	buf_free(&ids);
	json_decref(made);
}

static void
tool_branches(const struct mcp_use *use)
{
	struct buf text = { 0 };
	json_t *all, *sb, *ends;
	char *line;
	size_t i;

	if ((all = tools_ask(use, CTL_LIST, NULL)) == NULL)
		return;
	json_array_foreach(all, i, sb) {
		if ((ends = json_object_get(branches, field_text(sb, "id"))) ==
		    NULL)
			continue;
		line = xasprintf("%s%s: %s, from %s%s%s",
		    text.len > 0 ? "\n" : "", field_text(sb, "id"),
		    field_text(sb, "state"),
		    main_sandbox != NULL &&
			    record_is(sb, "source", main_sandbox) ?
			"the main sandbox" :
			field_text(sb, "source"),
		    json_is_false(ends) ? ", kept as " : "",
		    json_is_false(ends) ? field_text(sb, "name") : "");
		buf_add_text(&text, line);
		free(line);
	}
	if (text.len == 0)
		tools_answer(use, 0, "[no branches]");
	else
		tools_answer(use, 0, "%.*s", (int)text.len, text.data);
	buf_free(&text);
	json_decref(all);
}

/* The user's own sandbox may be a branch of one that the model must not reach.
 */
static void
tool_promote(const struct mcp_use *use)
{
	struct buf request;
	json_t *result;

	if (use->sandbox == main_sandbox) {
		tools_answer(
		    use, 1, "sandbox must be an id from the tool branch");
		return;
	}
	request = client_about(use->sandbox);
	if (record_flag(use->given, "cold"))
		attr_add_number(&request, A_COLD, 1);
	if ((result = tools_ask(use, CTL_PROMOTE, &request)) == NULL)
		return;
	tools_answer(use, 0, "promoted");
	json_object_del(branches, use->sandbox);
	json_decref(result);
}

static void
tool_keep(const struct mcp_use *use)
{
	struct buf request;
	json_t *result;

	if (use->sandbox == main_sandbox && options->count > 0) {
		tools_answer(use, 1,
		    "the main sandbox is the user's, and stays as it is named");
		return;
	}
	request = client_about(use->sandbox);
	attr_add_string(&request, A_NAME, tools_text(use, "name"));
	attr_add_number(&request, A_TIED, TIE_NONE);
	if ((result = tools_ask(use, CTL_SET, &request)) == NULL)
		return;
	if (use->sandbox == main_sandbox)
		is_main_kept = 1;
	else
		json_object_set_new(branches, use->sandbox, json_false());
	tools_answer(use, 0, "kept as %s", field_text(result, "name"));
	json_decref(result);
}

/* It is not while it stops or restarts. */
static int
is_daemon_serving(void)
{
	return (client_fd() != -1 &&
	    client_call(CTL_STATUS, NULL, &(struct msg){ 0 }) == 0);
}

static void
tool_destroy(const struct mcp_use *use)
{
	int is_main = use->sandbox == main_sandbox;
	struct buf request;
	json_t *result;

	if (is_main && options->count > 0) {
		tools_answer(
		    use, 1, "the main sandbox is the user's, and stays");
		return;
	}
	request = client_about(use->sandbox);
	if ((result = tools_ask(use, CTL_DESTROY, &request)) != NULL)
		tools_answer(use, 0, "destroyed");
	else if (!is_daemon_serving())
		return;
	json_decref(result);
	/* Even after a refusal, which means that it was gone already. */
	if (is_main) {
		free(main_sandbox);
		main_sandbox = NULL;
		is_main_kept = 0;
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
	    "a long output is left out, and bytes that are not printable are "
	    "shown as \\xNN.",
	    { { "command", WORD, 1, "For bash, or sh if there is none." },
	      { "workdir", WORD, 0, "The folder to run it in." },
	      { "timeout", POSITIVE, 0, "Seconds after which it is killed." },
	      { "rewind", BOOLEAN, 0, "If the command fails, undo all that "
		"happened in the sandbox since it began." },
	      SANDBOX } },
	{ "read_file", tool_read, READS,
	    "Read a text file in the sandbox, exactly as it is. A long one comes "
	    "in pages, each but the last followed by a line in brackets that is "
	    "no part of the file.",
	    { PATH,
	      { "first_line", POSITIVE, 0, "Counted from 1." },
	      { "last_line", POSITIVE, 0, "By default the file's last." },
	      { "offset", OFFSET, 0, "The byte to go on from, as the last page "
		"gave it. It takes the place of first_line." },
	      SANDBOX } },
	{ "write_file", tool_write, CHANGES,
	    "Make or replace a file in the sandbox, and any missing folders. It "
	    "refuses to drop text that you have not read. To change part of a "
	    "file, use edit_file.",
	    { PATH, { "content", CONTENT, 1, "The whole text." },
	      { "overwrite", BOOLEAN, 0, "Discard what the file holds, read or "
		"not." },
	      SANDBOX } },
	{ "edit_file", tool_edit, CHANGES,
	    "Replace some text in a file in the sandbox. Every other byte stays "
	    "as it is.",
	    { PATH,
	      { "old_text", CONTENT, 1, "Exactly as in the file, where it must "
		"occur once." },
	      { "new_text", CONTENT, 1, "What takes its place." },
	      { "replace_all", BOOLEAN, 0, "Let old_text occur many times, and "
		"replace each." },
	      SANDBOX } },
	{ "history", tool_history, READS,
	    "List the sandbox's last steps by number, oldest first. Each command "
	    "and each change to a file is a step.",
	    { { "count", POSITIVE, 0, "How many. By default 20." }, SANDBOX } },
	{ "diff", tool_diff, READS,
	    "List the files that were added, removed or changed since the "
	    "sandbox's start, or for a branch since it was copied. It reads the "
	    "disk from outside, so it works however broken the sandbox is.",
	    { { "since", POSITIVE, 0,
		"Begin just before this step, from the tool history." },
	      { "until", POSITIVE, 0,
		"End just before this step. By default now." },
	      { "path", WORD, 0, "Only this file or folder, which is absolute." },
	      { "patch", BOOLEAN, 0, "Show the lines that differ." },
	      SANDBOX } },
	{ "undo", tool_undo, CHANGES,
	    "Return the sandbox's files, memory and processes to just before a "
	    "step, however broken it is. What was sent outside stays done. An "
	    "undo is a step too, so a second one takes the first back; to go "
	    "further back, give step.",
	    { { "step", POSITIVE, 0,
		"A number from the tool history. By default the last." },
	      SANDBOX } },
	{ "snapshot", tool_snapshot, ADDS,
	    "Save the sandbox's files, memory and running processes. Returns "
	    "an id for the tool rollback.",
	    { SANDBOX } },
	{ "rollback", tool_rollback, CHANGES,
	    "Return the sandbox to a snapshot, however broken it is.",
	    { { "snapshot", WORD, 0,
		"An id from the tool snapshot. By default the latest." },
	      SANDBOX } },
	{ "restart", tool_restart, CHANGES,
	    "Boot the sandbox again from its disk, if it has failed or hangs. "
	    "The files on its disk stay, and every process ends.",
	    { SANDBOX } },
	{ "branch", tool_branch, ADDS,
	    "Copy the sandbox with its running processes, to try several "
	    "things side by side. Returns an id on each line, which the other "
	    "tools take as their sandbox.",
	    { { "count", POSITIVE, 0, "How many copies. By default one." },
	      { "no_writes", BOOLEAN, 0, "For trials: the copies can only read "
		"from the network, and so change nothing outside." },
	      SANDBOX } },
	{ "branches", tool_branches, READS,
	    "List the branches, each with its state and its source." },
	{ "promote", tool_promote, CHANGES,
	    "Give a branch's files, memory and processes to the sandbox that it "
	    "was copied from, and end the branch. There, undo takes this back.",
	    { { "sandbox", WORD, 1, "An id from the tool branch." },
	      { "cold", BOOLEAN, 0, "Take only its files, and boot afresh." } } },
	{ "keep", tool_keep, ADDS,
	    "Name the sandbox or a branch, and leave it for the user. Any other "
	    "is destroyed when this session ends.",
	    { { "name", WORD, 1,
		"Up to 63 letters, digits, '.', '_' and '-'; first a letter." },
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
		if (p->type == POSITIVE || p->type == OFFSET)
			json_object_set_new(schema, "minimum",
			    json_integer(p->type == POSITIVE));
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
	case OFFSET:
		return (json_is_number(value) && n >= 0 && n <= OFFSET_MAX &&
		    n == (double)(int64_t)n);
	default:
		return (json_is_boolean(value));
	}
}

/* Models often write null for what they mean to leave out. */
static int
check_arguments(const struct mcp_use *use, const struct tool *tool)
{
	const struct parameter *p;
	const char *name;
	json_t *value;

	json_object_foreach(use->given, name, value) {
		for (p = tool->parameters; p->name != NULL; p++)
			if (strcmp(name, p->name) == 0)
				break;
		if (p->name == NULL) {
			tools_answer(
			    use, 1, "%s takes no %s", tool->name, name);
			return (-1);
		}
	}
	for (p = tool->parameters; p->name != NULL; p++) {
		value = json_object_get(use->given, p->name);
		if (!p->required && (value == NULL || json_is_null(value)))
			continue;
		if (!has_type(value, p->type)) {
			tools_answer(use, 1, "%s needs %s as %s", tool->name,
			    p->name, types[p->type].wanted);
			return (-1);
		}
	}
	return (0);
}

static int
choose_sandbox(struct mcp_use *use)
{
	struct buf request = { 0 };
	json_t *made;

	if ((use->sandbox = tools_text(use, "sandbox")) != NULL) {
		if (json_object_get(branches, use->sandbox) != NULL)
			return (0);
		/* Errors name the main one, so a model may well do so too. */
		if (main_sandbox == NULL ||
		    strcmp(use->sandbox, main_sandbox) != 0) {
			tools_answer(use, 1,
			    "sandbox must be an id from the tool branch");
			return (-1);
		}
	}
	if (main_sandbox == NULL) {
		args_encode(options, OPTS_CREATE | OPT(ENV), &request);
		if (!args_has(options, OPT_HISTORY))
			attr_add_number(&request, A_HISTORY, 1);
		attr_add_number(&request, A_TIED, TIE_RENEWABLE);
		if ((made = tools_ask(use, CTL_CREATE, &request)) == NULL)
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
	struct mcp_use use = { call, given };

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

void
tools_cancel(const json_t *id)
{
	files_cancel(id);
	job_cancel(id);
}

static int
owns_main(void)
{
	return (main_sandbox != NULL && options->count == 0 && !is_main_kept);
}

static int
owns_any(void)
{
	const char *id;
	json_t *value;

	json_object_foreach(branches, id, value)
		if (json_is_true(value))
			return (1);
	return (owns_main());
}

static void
tell_about(uint32_t type, const char *sandbox)
{
	struct buf request = client_about(sandbox);

	client_call(type, &request, &(struct msg){ 0 });
}

/* A sandbox that has ended refuses, and the model's next call learns of that.
 */
static void
tell_about_own(uint32_t type)
{
	const char *id;
	json_t *value;

	if (owns_main())
		tell_about(type, main_sandbox);
	json_object_foreach(branches, id, value) {
		if (json_is_false(value))
			continue;
		tell_about(type, id);
		if (client_fd() == -1)
			break;
	}
}

int
tools_renew(void)
{
	int64_t now = monotonic_ms();

	if (!owns_any())
		return (-1);
	if (client_fd() == -1 || now >= renew_at) {
		tell_about_own(CTL_TIE);
		renew_at = now + RENEW_MS;
	}
	return (client_fd() == -1 ? REDIAL_MS : (int)(renew_at - now));
}

/* Their ties would do the same, but later if one has yet to be renewed. */
void
tools_finish(void)
{
	tell_about_own(CTL_DESTROY);
}

/* Returns 0, FAILED, or the exit status for wrong usage. */
int
tools_init(const struct args *args)
{
	struct buf request;
	json_t *sandbox;

	client_set_boot_advice("; the tool restart boots it from its disk");
	options = args;
	branches = json_object();
	snapshots = json_object();
	if (args->count == 0)
		return (0);
	for (int i = 0; i < OPT_COUNT; i++)
		if (((OPTS_CREATE & ~OPTS_HISTORY) >> i & 1) &&
		    args_has(args, i))
			return (args_misuse(args,
			    "give SANDBOX or options for a new one, not both"));
	request = client_about(args->words[0]);
	if ((sandbox = client_json(CTL_SHOW, &request)) == NULL)
		return (client_failed());
	main_sandbox = xstrdup(field_text(sandbox, "id"));
	json_decref(sandbox);
	return (0);
}
