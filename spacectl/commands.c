/* The table of commands, and the help that is made from it. */

#include <stdio.h>

#include "base/log.h"
#include "commands.h"

const struct command commands[] = {
	{ "create", NULL, "[options]", "make a sandbox and print its id",
	    command_create, OPTS_CREATE | OPT(ENV) | OPT(USER) },
	{ "run", NULL, "[options] [--] CMD...",
	    "run a command in a new sandbox, then destroy that", command_run,
	    OPTS_CREATE | OPTS_EXEC | OPT(RM), 1, WORDS_ANY, COMMAND_RUNS },
	{ "exec", NULL, "[options] SANDBOX [--] CMD...",
	    "run a command in a sandbox", command_exec, OPTS_EXEC, 2, WORDS_ANY,
	    COMMAND_RUNS },
	{ "shell", NULL, "[options] SANDBOX", "start a login shell",
	    command_shell, OPTS_PROCESS, 1, 1, COMMAND_JOINS },
	{ "ssh", NULL, "[options] SANDBOX [-- CMD...]", "log in over SSH",
	    command_ssh, OPT(USER) | OPT(TTY) | OPT(STDIO), 1, WORDS_ANY,
	    COMMAND_JOINS },
	{ "ssh-config", NULL, "[-u USER]", "print a block for ~/.ssh/config",
	    command_ssh_config, OPT(USER) },
	{ "ps", NULL, "SANDBOX", "list the commands started in a sandbox",
	    command_ps, 0, 0, 1 },
	{ "attach", NULL, "[--no-stdin] SANDBOX PID",
	    "connect to a command's input and output", command_attach,
	    OPT(NO_STDIN), 2, 2, COMMAND_JOINS },
	{ "output", NULL, "SANDBOX PID",
	    "print a detached command's output so far", command_output, 0, 2,
	    2 },
	{ "wait", NULL, "SANDBOX PID",
	    "wait for a command and exit with its status", command_wait, 0, 2,
	    2, COMMAND_JOINS },
	{ "kill", NULL, "[-SIG] SANDBOX PID", "signal a command", command_kill,
	    OPT(SIGNAL), 1, 2 },
	{ "cp", NULL, "[-u USER] [--at SNAPSHOT] SRC DST",
	    "copy to or from SANDBOX:PATH", command_cp,
	    OPT(USER) | OPT(AT) | OPT(ARCHIVE) | OPT(RECURSIVE), 2, 2 },
	{ "forward", NULL, "[--anyone] SANDBOX [LOCAL:]PORT",
	    "forward a loopback port to a sandbox", command_forward,
	    OPT(ANYONE), 2, 2 },
	{ "url", NULL, "[--revoke] SANDBOX PORT",
	    "print an address that opens a port in a browser", command_url,
	    OPT(REVOKE), 2, 2 },
	{ "list", "ls", "[-aq] [--label K=V]... [--node NODE]",
	    "list sandboxes", command_list,
	    OPT(ALL) | OPT(QUIET) | OPT(LABEL) | OPT(NODE) },
	{ "show", "inspect", "SANDBOX", "describe a sandbox", command_show, 0,
	    1, 1 },
	{ "console", "logs", "[--tail N] SANDBOX",
	    "print the end of a sandbox's console", command_console, OPT(TAIL),
	    1, 1 },
	{ "set", NULL, "SANDBOX [options]",
	    "change a sandbox's name, time limits, labels or sizes",
	    command_set,
	    OPT(NAME) | OPT(TTL) | OPT(IDLE) | OPT(LABEL) | OPTS_SIZES, 1, 1 },
	{ "pause", NULL, "[--disk | --cold] SANDBOX",
	    "stop a sandbox's processors", command_pause, OPT(DISK) | OPT(COLD),
	    1, 1 },
	{ "resume", NULL, "[--cold] [--node NODE] SANDBOX",
	    "let a paused, saved or failed sandbox run", command_resume,
	    OPT(COLD) | OPT(NODE), 1, 1 },
	{ "restart", NULL, "SANDBOX", "boot a sandbox afresh from its disk",
	    command_restart, 0, 1, 1 },
	{ "destroy", "rm", "SANDBOX... | --label K=V...", "destroy sandboxes",
	    command_destroy, OPT(LABEL) | OPT(FORCE), 0, WORDS_ANY },
	{ "snapshot", NULL, "[--cold] [--name N] SANDBOX",
	    "save memory, processes and disk, and print the id",
	    command_snapshot, OPT(COLD) | OPT(NAME), 1, 1 },
	{ "snapshots", NULL, "[-q] [SANDBOX]", "list snapshots as a tree",
	    command_snapshots, OPT(QUIET), 0, 1 },
	{ "forget", NULL, "SNAPSHOT...", "remove snapshots", command_forget, 0,
	    1, WORDS_ANY },
	{ "rollback", NULL, "[--cold] SANDBOX [SNAPSHOT]",
	    "return a sandbox to a snapshot, by default its latest",
	    command_rollback, OPT(COLD), 1, 2 },
	{ "branch", NULL, "[options] SANDBOX",
	    "copy a running sandbox, and print the copies' ids", command_branch,
	    OPT(BRANCHES) | OPT(NO_WRITES) | OPT(LABEL) | OPT(TTL) | OPT(NODE),
	    1, 1 },
	{ "promote", NULL, "[--cold] BRANCH",
	    "give a branch's state to its source, and end the branch",
	    command_promote, OPT(COLD), 1, 1 },
	{ "history", NULL, "SANDBOX", "list a sandbox's steps", command_history,
	    0, 1, 1 },
	{ "diff", NULL, "[--path PATH] [--patch] SANDBOX [FROM [TO]]",
	    "list the files that differ, by default since its start",
	    command_diff, OPT(PATH) | OPT(PATCH), 1, 3 },
	{ "undo", NULL, "[--cold] SANDBOX [STEP]",
	    "return to just before a step, by default the last", command_undo,
	    OPT(COLD), 1, 2 },
	{ "volume", NULL, "create [--size SIZE] NAME | list [-q] | rm NAME...",
	    "manage disks that outlive sandboxes", command_volume,
	    OPT(SIZE) | OPT(QUIET) | OPT(NODE), 1, WORDS_ANY },
	{ "build", NULL, "-t NAME[:TAG] [options] DIR",
	    "make a template from a Dockerfile", command_build,
	    OPT(TAG) | OPT(FILE) | OPT(BUILD_ARG) | OPT(STAGE) | OPT(NO_CACHE) |
		OPT(PULL) | OPT(TIME_LIMIT) | OPTS_SIZES | OPT(GROUP) |
		OPT(NO_GROUPS) | OPT(NODE) | OPT(QUIET),
	    1, 1 },
	{ "templates", NULL,
	    "[-q] | rm NAME[:TAG]... | tag NAME[:TAG] TAG... | prune",
	    "list templates, or manage the built ones", command_templates,
	    OPT(QUIET) | OPT(NODE), 0, WORDS_ANY },
	{ "groups", NULL, "SANDBOX [GROUP... | --none]",
	    "print or replace a sandbox's egress groups", command_groups,
	    OPT(NONE), 1, WORDS_ANY },
	{ "policy", NULL,
	    "[--sandbox S | --group G...] METHOD URL [--address A]",
	    "say whether a request would be allowed, and why", command_policy,
	    OPT(SANDBOX) | OPT(GROUP) | OPT(ADDRESS), 2, 2, COMMAND_TESTS },
	{ "suggest", NULL, "SANDBOX",
	    "print egress rules for what a sandbox asked for", command_suggest,
	    0, 1, 1 },
	{ "approvals", NULL, "[--follow]",
	    "list the requests that wait for approval", command_approvals,
	    OPT(FOLLOW) },
	{ "approve", NULL, "ID", "let a waiting request go", command_approve, 0,
	    1, 1 },
	{ "deny", NULL, "ID", "refuse a waiting request", command_deny, 0, 1,
	    1 },
	{ "mcp", NULL, "[options] [SANDBOX]",
	    "serve a model's tools over MCP, on standard input and output",
	    command_mcp, OPTS_CREATE | OPTS_PROCESS, 0, 1 },
	{ "ui", NULL, "[--ttl D | --revoke]",
	    "print a link that signs you in to the web console", command_ui,
	    OPT(SESSION_TTL) | OPT(REVOKE) },
	{ "status", NULL, "[--wait D]", "say whether the daemon is ready",
	    command_status, OPT(WAIT) },
	{ "metrics", NULL, "", "print metrics in Prometheus's format",
	    command_metrics },
	{ "doctor", NULL, "", "check this host and say what to fix",
	    command_doctor },
	{ "reload", NULL, "", "have the daemon read its config again",
	    command_reload },
	{ "audit", NULL,
	    "[--follow] [--after SEQ] [--denied] [--verify] [SANDBOX]",
	    "print the audit log", command_audit,
	    OPT(FOLLOW) | OPT(AFTER) | OPT(DENIED) | OPT(VERIFY), 0, 1 },
	{ "nodes", NULL, "", "list the cluster's nodes", command_nodes },
	{ "drain", NULL, "[--cancel] NODE",
	    "move a node's sandboxes to the others", command_drain, OPT(CANCEL),
	    1, 1 },
	{ "help", NULL, "[COMMAND]", "describe a command", command_help, 0, 0,
	    1 },
	{ NULL },
};

static void
print_overview(void)
{
	char names[32];

	printf("usage: spacectl [options] COMMAND\n\ncommands:\n");
	for (const struct command *c = commands; c->name != NULL; c++) {
		snprintf(names, sizeof(names), "%s%s%s", c->name,
		    c->alias != NULL ? ", " : "",
		    c->alias != NULL ? c->alias : "");
		printf("  %-15s%s\n", names, c->summary);
	}
	printf("\noptions, before or after the command:\n");
	args_print_options(OPTS_GLOBAL);
}

int
command_help(const struct args *args)
{
	const struct command *c = args->command;

	if (c != NULL && c->fn == command_help) {
		c = args->count > 0 ? args_command(commands, args->words[0]) :
				      NULL;
		if (c == NULL && args->count > 0)
			return (args_misuse(args, "there is no such command"));
	}
	if (c == NULL) {
		print_overview();
		return (0);
	}
	printf("usage: spacectl %s %s\n\n%s\n%s", c->name, c->synopsis,
	    c->summary, c->options != 0 ? "\n" : "");
	args_print_options(c->options);
	return (0);
}
