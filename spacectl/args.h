#ifndef ARGS_H
#define ARGS_H

/* The command line. */

#include <stdint.h>
#include <stdio.h>

#include "base/buf.h"

/* In the order that help lists them. */
enum option {
	OPT_TAG,
	OPT_FILE,
	OPT_BUILD_ARG,
	OPT_STAGE,
	OPT_NO_CACHE,
	OPT_PULL,
	OPT_TIME_LIMIT,
	OPT_TEMPLATE,
	OPT_IMAGE,
	OPT_CPUS,
	OPT_MEMORY,
	OPT_DISK_SIZE,
	OPT_VOLUME,
	OPT_SIZE,
	OPT_FROM,
	OPT_COLD,
	OPT_NAME,
	OPT_NODE,
	OPT_CANCEL,
	OPT_SANDBOX,
	OPT_GROUP,
	OPT_NO_GROUPS,
	OPT_NO_WRITES,
	OPT_NONE,
	OPT_ADDRESS,
	OPT_BRANCHES,
	OPT_LABEL,
	OPT_TTL,
	OPT_IDLE,
	OPT_HISTORY,
	OPT_NO_HISTORY,
	OPT_DISK,
	OPT_DETACH,
	OPT_STDIN,
	OPT_TTY,
	OPT_USER,
	OPT_WORKDIR,
	OPT_ENV,
	OPT_TIMEOUT,
	OPT_REWIND,
	OPT_CHECK,
	OPT_NO_STDIN,
	OPT_STDIO,
	OPT_SIGNAL,
	OPT_AT,
	OPT_PATH,
	OPT_PATCH,
	OPT_ANYONE,
	OPT_SESSION_TTL,
	OPT_REVOKE,
	OPT_ALL,
	OPT_QUIET,
	OPT_TAIL,
	OPT_WAIT,
	OPT_FOLLOW,
	OPT_AFTER,
	OPT_DENIED,
	OPT_VERIFY,
	OPT_FORCE,
	OPT_RM,
	OPT_ARCHIVE,
	OPT_RECURSIVE,
	OPT_SOCKET,
	OPT_CLIENT,
	OPT_JSON,
	OPT_HELP,
	OPT_VERSION,
	OPT_COUNT
};

typedef unsigned __int128 option_set;
_Static_assert(OPT_COUNT <= 128, "a set has a bit for each option");

#define OPT(name) ((option_set)1 << OPT_##name)
#define OPTS_GLOBAL \
	(OPT(SOCKET) | OPT(CLIENT) | OPT(JSON) | OPT(HELP) | OPT(VERSION))
#define OPTS_SIZES   (OPT(CPUS) | OPT(MEMORY) | OPT(DISK_SIZE))
#define OPTS_HISTORY (OPT(HISTORY) | OPT(NO_HISTORY))
#define OPTS_CREATE                                                           \
	(OPT(TEMPLATE) | OPT(FROM) | OPT(COLD) | OPT(NAME) | OPT(GROUP) |     \
	    OPT(NO_GROUPS) | OPT(NO_WRITES) | OPT(LABEL) | OPT(TTL) |         \
	    OPT(IDLE) | OPT(NODE) | OPT(IMAGE) | OPT(VOLUME) | OPTS_HISTORY | \
	    OPTS_SIZES)
#define OPTS_PROCESS (OPT(USER) | OPT(WORKDIR) | OPT(ENV) | OPT(TIMEOUT))
#define OPTS_EXEC                                                           \
	(OPTS_PROCESS | OPT(DETACH) | OPT(STDIN) | OPT(TTY) | OPT(REWIND) | \
	    OPT(CHECK))

#define EXIT_USAGE   2
#define EXIT_TIMEOUT 124
#define EXIT_SPACED  125
#define EXIT_SIGNAL  128 /* plus its number */

/* What a command returns if it failed and has said why. */
#define FAILED (-1)

#define WORDS_ANY SIZE_MAX

enum command_kind {
	COMMAND_PLAIN,
	COMMAND_TESTS, /* exits 1 to say no, so fails with 2 */
	COMMAND_JOINS, /* exits as a guest's process does, so fails with 125 */
	COMMAND_RUNS,  /* likewise, and its last words are that process's own */
};

struct args;

struct command {
	const char *name;
	const char *alias; /* or NULL */
	const char *synopsis;
	const char *summary;
	int (*fn)(const struct args *); /* returns an exit status or FAILED */
	option_set options;
	size_t min, max; /* words that are not options */
	enum command_kind kind;
};

struct value {
	const char *text; /* as last given, "" for a flag, NULL if it was not */
	uint64_t number;
	struct buf attrs; /* as the daemon takes it */
};

struct args {
	const struct command *command; /* NULL if none was named */
	struct value options[OPT_COUNT];
	char **words;
	size_t count;
	const char *title; /* that mcp gives a command's step; or NULL */
	char why[512];
};

/*
 * Returns 0, or -1 with args->why.  commands ends with a row of zeros.  args
 * points into argv, and is to be freed either way.
 */
int args_parse(struct args *args, const struct command *commands, char **argv);
void args_free(struct args *args);

const struct command *args_command(
    const struct command *commands, const char *name);
int args_has(const struct args *args, enum option option);

/* Add to a request those of these options that were given. */
void args_encode(
    const struct args *args, option_set options, struct buf *request);

void args_print_options(option_set options);

/* Report wrong usage, and return the exit status for it. */
int args_misuse(const struct args *args, const char *why);

/* 9, KILL, SIGKILL or kill: the number, or -1. */
int args_signal(const char *text);

/* [LOCAL:]PORT, where LOCAL may be 0.  Returns 0 or -1. */
int args_ports(const char *text, uint16_t *local, uint16_t *port);

/* The PATH of SANDBOX:PATH, or NULL if text is a path on this host. */
const char *args_guest_path(const char *text);

#endif
