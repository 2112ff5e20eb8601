/*
 * The command line, which is the user's own.  This is not getopt_long(3), which
 * would make a promise of every abbreviation and cannot read -KILL.
 */

#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "base/units.h"
#include "base/util.h"
#include "ipc/attr.h"
#include "args.h"

enum kind {
	FLAG,
	TEXT,
	NUMBER,
	COUNT,
	DURATION,
	SIZE,
	SIGNAL,
	/* These may repeat. */
	ITEM,
	LABEL,
	VARIABLE
};

/* Where two of a command's options share a letter, the first has it. */
static const struct option_row {
	const char *name;
	char letter;
	enum kind kind;
	uint32_t key; /* 0 if the daemon is not told */
	const char *value;
	const char *help;
} rows[OPT_COUNT] = {
	[OPT_TAG] = { "tag", 't', ITEM, A_BUILD_TAG, "NAME[:TAG]",
	    "what to call the template; may repeat" },
	[OPT_FILE] = { "file", 'f', TEXT, 0, "FILE",
	    "the Dockerfile, if not DIR's own; - is standard input" },
	[OPT_BUILD_ARG] = { "build-arg", 0, VARIABLE, A_ENV, "K=V",
	    "set an ARG, by default to your own value; may repeat" },
	[OPT_STAGE] = { "target", 0, TEXT, 0, "STAGE", "stop at this stage" },
	[OPT_NO_CACHE] = { "no-cache", 0, FLAG, 0, NULL,
	    "run every step afresh" },
	[OPT_PULL] = { "pull", 0, FLAG, 0, NULL,
	    "ask the registries for newer base images" },
	[OPT_TIME_LIMIT] = { "timeout", 0, DURATION, A_TIMEOUT, "D",
	    "give the build up after this long" },
	[OPT_TEMPLATE] = { "template", 0, TEXT, A_TEMPLATE, "T",
	    "start from this template" },
	[OPT_IMAGE] = { "image", 0, TEXT, A_IMAGE, "NAME",
	    "use this image, not the template's" },
	[OPT_CPUS] = { "cpus", 0, COUNT, A_CPUS, "N", "so many processors" },
	[OPT_MEMORY] = { "memory", 0, SIZE, A_MEMORY_SIZE, "SIZE",
	    "so much memory" },
	[OPT_DISK_SIZE] = { "disk", 0, SIZE, A_DISK_SIZE, "SIZE",
	    "a disk of this size" },
	[OPT_VOLUME] = { "volume", 'v', ITEM, A_VOLUME, "V:/DIR",
	    "mount volume V; add :ro only to read it; may repeat" },
	[OPT_SIZE] = { "size", 0, SIZE, A_DISK_SIZE, "SIZE",
	    "a volume of this size" },
	[OPT_FROM] = { "from", 0, TEXT, A_SNAPSHOT, "SNAPSHOT",
	    "start from this snapshot" },
	[OPT_COLD] = { "cold", 0, FLAG, A_COLD, NULL,
	    "save or boot the disk alone, without the memory" },
	[OPT_NAME] = { "name", 0, TEXT, A_NAME, "N", "give it this name" },
	[OPT_NODE] = { "node", 0, TEXT, A_NODE, "NODE",
	    "on this node of the cluster" },
	[OPT_CANCEL] = { "cancel", 0, FLAG, A_CANCEL, NULL,
	    "let the node take sandboxes again" },
	[OPT_SANDBOX] = { "sandbox", 0, TEXT, A_SANDBOX, "S",
	    "judge by this sandbox's groups" },
	[OPT_GROUP] = { "group", 'g', ITEM, A_GROUP, "G",
	    "an egress group, in place of the defaults; may repeat" },
	[OPT_NO_GROUPS] = { "no-groups", 0, FLAG, A_NO_GROUPS, NULL,
	    "no egress, not even the default groups" },
	[OPT_NO_WRITES] = { "no-writes", 0, FLAG, A_NO_WRITES, NULL,
	    "let only reads out, from it and from any copy" },
	[OPT_NONE] = { "none", 0, FLAG, A_NO_GROUPS, NULL,
	    "take every group away" },
	[OPT_ADDRESS] = { "address", 0, TEXT, A_ADDRESS, "A",
	    "suppose that the name resolves to this" },
	[OPT_BRANCHES] = { "count", 'n', COUNT, A_COUNT, "N",
	    "make this many, not one" },
	[OPT_LABEL] = { "label", 'l', LABEL, A_LABEL, "K=V",
	    "a label; may repeat" },
	[OPT_TTL] = { "ttl", 0, DURATION, A_TTL, "D",
	    "destroy the sandbox after this long; 0 is never" },
	[OPT_IDLE] = { "idle", 0, DURATION, A_IDLE, "D",
	    "save to disk when unused for this long; 0 is never" },
	[OPT_HISTORY] = { "history", 0, FLAG, A_HISTORY, NULL,
	    "take a checkpoint before each command, for undo" },
	[OPT_NO_HISTORY] = { "no-history", 0, FLAG, A_NO_HISTORY, NULL,
	    "take none, whatever the default is" },
	[OPT_DISK] = { "disk", 0, FLAG, A_DISK, NULL,
	    "save to disk, and free the memory" },
	[OPT_DETACH] = { "detach", 'd', FLAG, A_DETACH, NULL,
	    "print the pid and leave the command running" },
	[OPT_STDIN] = { "interactive", 'i', FLAG, A_STDIN, NULL,
	    "pass standard input on" },
	[OPT_TTY] = { "tty", 't', FLAG, A_TTY, NULL,
	    "give the command a terminal" },
	[OPT_USER] = { "user", 'u', TEXT, A_USER, "USER",
	    "act as this user in the sandbox" },
	[OPT_WORKDIR] = { "workdir", 'w', TEXT, A_CWD, "DIR",
	    "run in this folder" },
	[OPT_ENV] = { "env", 'e', VARIABLE, A_ENV, "K[=V]",
	    "set a variable, by default to your own value" },
	[OPT_TIMEOUT] = { "timeout", 0, DURATION, A_TIMEOUT, "D",
	    "kill the command after this long, and exit 124" },
	[OPT_REWIND] = { "rewind", 0, FLAG, 0, NULL,
	    "undo everything if the command fails" },
	[OPT_CHECK] = { "check", 0, TEXT, 0, "CMD",
	    "also undo it if this shell command then fails" },
	[OPT_NO_STDIN] = { "no-stdin", 0, FLAG, 0, NULL,
	    "do not pass standard input on" },
	[OPT_STDIO] = { "stdio", 0, FLAG, 0, NULL,
	    "speak SSH on standard input and output, as a proxy" },
	[OPT_SIGNAL] = { "signal", 's', SIGNAL, A_SIGNAL, "SIG",
	    "send this, not TERM; also written -SIG" },
	[OPT_AT] = { "at", 0, TEXT, A_SNAPSHOT, "SNAPSHOT",
	    "copy out of this snapshot, and run nothing of it" },
	[OPT_PATH] = { "path", 0, TEXT, A_PATH, "PATH",
	    "only what lies at this path" },
	[OPT_PATCH] = { "patch", 'p', FLAG, A_PATCH, NULL,
	    "print a patch for git apply, relative to that path" },
	[OPT_ANYONE] = { "anyone", 0, FLAG, 0, NULL,
	    "serve every user of this host, not just you and root" },
	[OPT_SESSION_TTL] = { "ttl", 0, DURATION, A_TTL, "D",
	    "end the session after this long" },
	[OPT_REVOKE] = { "revoke", 0, FLAG, A_CANCEL, NULL,
	    "make what this command has given out stop working" },
	[OPT_ALL] = { "all", 'a', FLAG, A_ALL, NULL,
	    "include sandboxes that ended lately" },
	[OPT_QUIET] = { "quiet", 'q', FLAG, 0, NULL, "print only ids" },
	[OPT_TAIL] = { "tail", 'n', NUMBER, 0, "N", "only the last N lines" },
	[OPT_WAIT] = { "wait", 0, DURATION, 0, "D",
	    "wait this long for templates, pools and standbys" },
	[OPT_FOLLOW] = { "follow", 'f', FLAG, A_FOLLOW, NULL,
	    "go on to print new events" },
	[OPT_AFTER] = { "after", 0, NUMBER, A_AFTER, "SEQ",
	    "only events after this one" },
	[OPT_DENIED] = { "denied", 0, FLAG, A_DENIED, NULL,
	    "only what the gateway denied" },
	[OPT_VERIFY] = { "verify", 0, FLAG, A_VERIFY, NULL,
	    "check the hash chain instead" },
	[OPT_FORCE] = { "force", 'f', FLAG, 0, NULL, "always so" },
	[OPT_RM] = { "rm", 0, FLAG, 0, NULL, "always so" },
	[OPT_ARCHIVE] = { "archive", 'a', FLAG, 0, NULL, "always so" },
	[OPT_RECURSIVE] = { "recursive", 'r', FLAG, 0, NULL, "always so" },
	[OPT_SOCKET] = { "socket", 's', TEXT, 0, "SOCKET",
	    "the daemon's socket; also $SPACED_SOCKET" },
	[OPT_CLIENT] = { "client", 0, TEXT, 0, "C",
	    "act as this client, if you are in several" },
	[OPT_JSON] = { "json", 0, FLAG, 0, NULL, "print JSON" },
	[OPT_HELP] = { "help", 'h', FLAG, 0, NULL, "print help" },
	[OPT_VERSION] = { "version", 0, FLAG, 0, NULL, "print the version" },
};

PRINTF_LIKE(2, 3)
static int
reject(struct args *args, const char *fmt, ...)
{
	va_list ap;

	va_start(ap, fmt);
	vsnprintf(args->why, sizeof(args->why), fmt, ap);
	va_end(ap);
	return (-1);
}

static int
is_in(option_set options, int option)
{
	return ((options >> option & 1) != 0);
}

static int
is_allowed(const struct args *args, int option)
{
	return (is_in(OPTS_GLOBAL, option) ||
	    (args->command != NULL && is_in(args->command->options, option)));
}

int
args_signal(const char *text)
{
	const char *name;
	uint64_t n;

	if (units_parse_number(text, 0, NSIG - 1, &n) == 0)
		return (n);
	if (strncasecmp(text, "SIG", 3) == 0)
		text += 3;
	for (int sig = 1; sig < NSIG; sig++)
		if ((name = sigabbrev_np(sig)) != NULL &&
		    strcasecmp(text, name) == 0)
			return (sig);
	return (-1);
}

/* Returns NULL, or what the text should have been. */
static const char *
convert(enum kind kind, const char *text, uint64_t *n)
{
	switch (kind) {
	case FLAG:
		*n = 1;
		return (NULL);
	case NUMBER:
		return (units_parse_number(text, 0, INT64_MAX, n) == -1 ?
			"a number" :
			NULL);
	case COUNT:
		return (units_parse_number(text, 1, INT64_MAX, n) == -1 ?
			"a number from 1 up" :
			NULL);
	case DURATION:
		return (units_parse_duration(text, n) == -1 ?
			"a duration such as 30s, 5m or 1h" :
			NULL);
	case SIZE:
		return (units_parse_size(text, n) == -1 ?
			"a size such as 512M or 8G" :
			NULL);
	case SIGNAL:
		*n = args_signal(text);
		return (*n >= NSIG ? "a signal such as TERM or 9" : NULL);
	case LABEL:
		return (*text == '=' || strchr(text, '=') == NULL ?
			"KEY=VALUE" :
			NULL);
	case VARIABLE:
		return (
		    *text == '=' || *text == '\0' ? "KEY=VALUE or KEY" : NULL);
	default:
		return (*text == '\0' ? "a value" : NULL);
	}
}

static int
set_option(struct args *args, int option, const char *text)
{
	const struct option_row *row = &rows[option];
	struct value *v = &args->options[option];
	const char *wanted, *own;
	char *pair;

	if (text == NULL)
		return (reject(args, "--%s needs a value", row->name));
	if ((wanted = convert(row->kind, text, &v->number)) != NULL)
		return (reject(args, "--%s takes %s, not \"%.200s\"", row->name,
		    wanted, text));
	v->text = text;
	if (row->kind < ITEM)
		buf_drop(&v->attrs, v->attrs.len);
	if (row->key == 0 || (row->key == A_TIMEOUT && v->number == 0))
		return (0);
	if (ATTR_KIND(row->key) == ATTR_NUMBER)
		attr_add_number(&v->attrs, row->key, v->number);
	else if (row->kind != VARIABLE || strchr(text, '=') != NULL)
		attr_add_string(&v->attrs, row->key, text);
	else if ((own = getenv(text)) != NULL) {
		pair = xasprintf("%s=%s", text, own);
		attr_add_string(&v->attrs, row->key, pair);
		free(pair);
	}
	return (0);
}

/* The next word of the command line, or NULL at its end. */
static char *
take(char ***argv)
{
	return (**argv == NULL ? NULL : *(*argv)++);
}

static int
parse_long(struct args *args, const char *word, char ***argv)
{
	size_t len = strcspn(word, "=");

	for (int i = 0; i < OPT_COUNT; i++) {
		if (!is_allowed(args, i) || strlen(rows[i].name) != len ||
		    strncmp(word, rows[i].name, len) != 0)
			continue;
		if (rows[i].kind != FLAG)
			return (set_option(args, i,
			    word[len] == '=' ? word + len + 1 : take(argv)));
		if (word[len] == '=')
			return (
			    reject(args, "--%s takes no value", rows[i].name));
		return (set_option(args, i, ""));
	}
	return (reject(args, "unknown option --%.*s", (int)len, word));
}

static int
parse_letters(struct args *args, const char *word, char ***argv)
{
	int i, signals = is_allowed(args, OPT_SIGNAL);

	if (signals && (args_signal(word) != -1 || strchr("hs", *word) == NULL))
		return (set_option(args, OPT_SIGNAL, word));
	for (; *word != '\0'; word++) {
		for (i = 0; i < OPT_COUNT; i++)
			if (is_allowed(args, i) && rows[i].letter == *word)
				break;
		if (i == OPT_COUNT)
			return (reject(args, "unknown option -%c", *word));
		if (rows[i].kind != FLAG)
			return (set_option(
			    args, i, word[1] != '\0' ? word + 1 : take(argv)));
		set_option(args, i, "");
	}
	return (0);
}

const struct command *
args_command(const struct command *commands, const char *name)
{
	for (const struct command *c = commands; c->name != NULL; c++)
		if (strcmp(name, c->name) == 0 ||
		    (c->alias != NULL && strcmp(name, c->alias) == 0))
			return (c);
	return (NULL);
}

static int
check_clashes(struct args *args)
{
	static const enum option clashes[][2] = {
		{ OPT_TEMPLATE, OPT_FROM },
		{ OPT_GROUP, OPT_NO_GROUPS },
		{ OPT_HISTORY, OPT_NO_HISTORY },
		{ OPT_SANDBOX, OPT_GROUP },
		{ OPT_DETACH, OPT_REWIND },
		{ OPT_DETACH, OPT_CHECK },
	};

	for (size_t i = 0; i < nitems(clashes); i++)
		if (args_has(args, clashes[i][0]) &&
		    args_has(args, clashes[i][1]))
			return (reject(args, "give --%s or --%s, not both",
			    rows[clashes[i][0]].name,
			    rows[clashes[i][1]].name));
	if (is_allowed(args, OPT_FROM) && args_has(args, OPT_COLD) &&
	    !args_has(args, OPT_FROM))
		return (reject(args, "--cold needs --from"));
	return (0);
}

static int
check_whole(struct args *args)
{
	const struct command *c = args->command;

	if (args_has(args, OPT_HELP) || args_has(args, OPT_VERSION))
		return (0);
	if (c == NULL)
		return (reject(args, "no command was given"));
	if (args->count < c->min)
		return (reject(args, "too few arguments"));
	if (args->count > c->max)
		return (reject(args, "unexpected argument \"%.200s\"",
		    args->words[c->max]));
	return (check_clashes(args));
}

int
args_parse(struct args *args, const struct command *commands, char **argv)
{
	const struct command *c = NULL;
	size_t argc = 0;
	int literal = 0;
	char *word;

	while (argv[argc] != NULL)
		argc++;
	*args = (struct args){ .words = xcalloc(argc + 1, sizeof(char *)) };
	while ((word = take(&argv)) != NULL) {
		if (!literal && strcmp(word, "--") == 0)
			literal = c != NULL;
		else if (!literal && word[0] == '-' && word[1] != '\0') {
			if ((word[1] == '-' ?
				    parse_long(args, word + 2, &argv) :
				    parse_letters(args, word + 1, &argv)) == -1)
				return (-1);
		} else if (c != NULL) {
			args->words[args->count++] = word;
			/* From its name on, the words are the program's. */
			literal |= c->kind == COMMAND_RUNS &&
			    args->count == c->min;
		} else if ((args->command = c = args_command(commands, word)) ==
		    NULL)
			return (
			    reject(args, "unknown command \"%.200s\"", word));
	}
	return (check_whole(args));
}

void
args_free(struct args *args)
{
	for (int i = 0; i < OPT_COUNT; i++)
		buf_free(&args->options[i].attrs);
	free(args->words);
}

int
args_has(const struct args *args, enum option option)
{
	return (args->options[option].text != NULL);
}

void
args_encode(const struct args *args, option_set options, struct buf *request)
{
	for (int i = 0; i < OPT_COUNT; i++)
		if (is_in(options, i))
			buf_add(request, args->options[i].attrs.data,
			    args->options[i].attrs.len);
}

void
args_print_options(option_set options)
{
	char form[64];

	for (int i = 0; i < OPT_COUNT; i++) {
		if (!is_in(options, i))
			continue;
		snprintf(form, sizeof(form), "--%s %s", rows[i].name,
		    rows[i].value != NULL ? rows[i].value : "");
		if (rows[i].letter != 0)
			printf("  -%c, ", rows[i].letter);
		else
			printf("      ");
		printf("%-17s%s\n", form, rows[i].help);
	}
}

int
args_misuse(const struct args *args, const char *why)
{
	const struct command *c = args->command;

	log_warnx("%s", why);
	if (c == NULL) {
		fprintf(stderr,
		    "usage: spacectl [options] COMMAND; "
		    "\"spacectl help\" lists them\n");
		return (EXIT_USAGE);
	}
	fprintf(stderr, "usage: spacectl %s %s\n", c->name, c->synopsis);
	return (c->kind == COMMAND_RUNS ? EXIT_SPACED : EXIT_USAGE);
}

int
args_ports(const char *text, uint16_t *local, uint16_t *port)
{
	char *first = xstrdup(text), *second = strchr(first, ':');
	uint64_t a = 0, b = 0;
	int rv;

	if (second != NULL)
		*second++ = '\0';
	rv = units_parse_number(first, 0, UINT16_MAX, &a);
	if (rv == 0)
		rv = units_parse_number(
		    second != NULL ? second : first, 1, UINT16_MAX, &b);
	free(first);
	*local = a;
	*port = b;
	return (rv);
}

const char *
args_guest_path(const char *text)
{
	size_t len = strcspn(text, ":");
	char name[NAME_SIZE];

	if (text[len] != ':' || len >= sizeof(name))
		return (NULL);
	snprintf(name, sizeof(name), "%.*s", (int)len, text);
	return (text_is_name(name) ? text + len + 1 : NULL);
}
