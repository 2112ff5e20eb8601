/* What each request may hold.  Requests come from any local user. */

#include <ctype.h>
#include <limits.h>
#include <signal.h>
#include <string.h>

#include "base/text.h"
#include "base/util.h"
#include "config/config.h"
#include "ipc/attr.h"
#include "policy/narrowing.h"
#include "proto/api.h"
#include "proto/build.h"
#include "proto/ctl.h"
#include "proto/schema.h"
#include "proto/volume.h"

#define TEN_YEARS	(3653 * 86400000ULL) /* milliseconds */
#define BRANCHES_MAX	1000
#define LABEL_KEY_MAX	128
#define LABEL_VALUE_MAX 1024
#define STRING_MAX	(128 * KIB - 1) /* the most that execve(2) takes */

static int
is_sandbox_name(const char *s)
{
	return (text_is_name(s) && isalpha((unsigned char)s[0]));
}

static int
is_variable(const char *s)
{
	return (s[0] != '=' && strchr(s, '=') != NULL);
}

static int
is_label(const char *s)
{
	size_t key = strcspn(s, "=");

	return (key > 0 && key <= LABEL_KEY_MAX && s[key] == '=' &&
	    strlen(s + key + 1) <= LABEL_VALUE_MAX && text_is_printable(s));
}

static int
is_volume(const char *s)
{
	return (volume_spec_parse(&(struct volume_spec){ 0 }, s) == 0);
}

static int
is_reference(const char *s)
{
	return (reference_parse(&(struct reference){ 0 }, s) == 0);
}

/* The range is of a number's value, or of a string's length. */
static const struct field {
	uint32_t key;
	uint32_t count;
	uint64_t min, max;
	const char *rule;
	int (*valid)(const char *);
	enum error_code code; /* if it is not ERROR_INVALID */
} fields[] = {
	{ A_ADDRESS, 1, 1, 64, "that is not an IPv4 or IPv6 address",
	    text_is_printable },
	{ A_AFTER, 1, 0, UINT64_MAX, "bad sequence number" },
	{ A_ALLOW_OUT, NARROWING_RULES_MAX, 1, HOST_SIZE + 2,
	    "allow_out takes up to 1000 names, *.NAME, addresses and networks "
	    "such as 192.0.2.0/24, with no scheme, port or path",
	    narrowing_is_exception },
	{ A_APPROVAL, 1, 1, NAME_SIZE - 1, "that is no waiting request's id",
	    text_is_name, ERROR_NOT_FOUND },
	{ A_ARG, UINT32_MAX, 0, STRING_MAX,
	    "a command is needed, with arguments of under 128K each" },
	{ A_BASE, BASES_MAX, 1, STRING_MAX,
	    "a build starts from 16 images or templates of this host at most, "
	    "each as NAME or NAME:TAG",
	    is_reference },
	{ A_BUILD_TAG, BUILT_TAGS_MAX, 1, NAME_SIZE - 1,
	    "a tag has up to 63 letters, digits, '.', '_' and '-', and is not "
	    "like a build's id; a build has up to 64 tags",
	    reference_is_new_tag },
	{ A_CLIENT, 1, 1, NAME_SIZE - 1, "that is no client's name",
	    text_is_name },
	{ A_COLS, 1, 0, USHRT_MAX, "bad terminal size" },
	{ A_COUNT, 1, 1, BRANCHES_MAX, "a count is from 1 to 1000" },
	{ A_CPUS, 1, 1, CPUS_MAX, "a sandbox has 1 to 32 processors" },
	{ A_CWD, 1, 1, PATH_MAX - 1, "a folder's path has 1 to 4095 bytes" },
	{ A_DENY_OUT, NARROWING_RULES_MAX, 1, HOST_SIZE,
	    "deny_out takes up to 1000 addresses and networks such as "
	    "192.0.2.0/24, and no names",
	    narrowing_is_network },
	{ A_DEPTH, 1, 0, UINT32_MAX, "bad depth" },
	{ A_DISK_SIZE, 1, DISK_MIN, DISK_MAX,
	    "a disk is from 16M to 8192G; ask for a size in that range, and "
	    "give a unit, as in 20G" },
	{ A_ENV, 4096, 2, STRING_MAX,
	    "variables are KEY=VALUE, under 128K each and 4096 at most",
	    is_variable },
	{ A_GID, 1, 0, UINT32_MAX - 1, "a gid is from 0 to 4294967294" },
	{ A_GROUP, 512, 1, NAME_SIZE - 1,
	    "no such group: that is not a name, or there are over 512",
	    text_is_name, ERROR_NOT_FOUND },
	{ A_HEADER, HEADERS_MAX, 1, HOST_SIZE + HEADER_NAME_MAX,
	    "a header is given as a host and a name that a client may set",
	    narrowing_is_header },
	{ A_IDLE, 1, 0, TEN_YEARS, "an idle time is ten years at most" },
	{ A_IMAGE, 1, 1, NAME_SIZE - 1, "no such image: that is not a name",
	    text_is_name, ERROR_NOT_FOUND },
	{ A_INDEX, 1, 0, UINT64_MAX, "bad index" },
	{ A_EXPIRY_ACTION, 1, 0, EXPIRY_ACTIONS - 1, "no such end for a ttl",
	    NULL, ERROR_NOT_FOUND },
	{ A_LABEL, 64, 2, LABEL_KEY_MAX + 1 + LABEL_VALUE_MAX,
	    "labels are KEY=VALUE in printable text, with up to 128 and 1024 "
	    "bytes, and 64 at most",
	    is_label },
	{ A_LATER, 1, 1, NAME_SIZE - 1,
	    "no such snapshot: that is neither a name nor an id", text_is_name,
	    ERROR_NOT_FOUND },
	{ A_MEMORY_SIZE, 1, MEMORY_MIN, MEMORY_MAX,
	    "memory is from 64M to 1024G; give a unit, as in 2G" },
	{ A_METHOD, 1, 1, 64, "a method has 1 to 64 printable bytes",
	    text_is_printable },
	{ A_MODE, 1, 0, 07777,
	    "a mode is from 0 to 4095, which is 7777 in octal" },
	{ A_NAME, 1, 1, NAME_SIZE - 1,
	    "a name begins with a letter and has up to 63 letters, digits, "
	    "'.', '_' and '-'",
	    is_sandbox_name },
	{ A_NODE, 1, 1, NAME_SIZE - 1, "that is no node's name", text_is_name },
	{ A_PATH, 1, 1, PATH_MAX - 1, "a path has 1 to 4095 bytes" },
	{ A_PID, 1, 1, INT_MAX, "a process id is a positive number" },
	{ A_PORT, 1, 1, USHRT_MAX, "a port is from 1 to 65535" },
	{ A_PORT_TOKEN, 1, URL_TOKEN_LEN, URL_TOKEN_LEN, "bad token" },
	{ A_ROWS, 1, 0, USHRT_MAX, "bad terminal size" },
	{ A_SANDBOX, 1, 1, NAME_SIZE - 1,
	    "no such sandbox: that is neither a name nor an id", text_is_name,
	    ERROR_NO_SANDBOX },
	{ A_SEALED, 1, 1, STRING_MAX, "bad sealed values", text_is_printable },
	{ A_SECRET, HEADERS_MAX, 0, HEADER_VALUE_MAX,
	    "a header's value is one line of up to 2048 bytes",
	    narrowing_is_value },
	{ A_SIGNAL, 1, 0, NSIG - 1, "no such signal", NULL, ERROR_NOT_FOUND },
	{ A_SNAPSHOT, 1, 1, NAME_SIZE - 1,
	    "no such snapshot: that is neither a name nor an id", text_is_name,
	    ERROR_NOT_FOUND },
	{ A_STEP, 1, 1, INT_MAX, "steps are numbered from 1" },
	{ A_TAG, 1, 1, 1024, "a tag has 1 to 1024 bytes" },
	{ A_TARGET, 1, 1, PATH_MAX - 1, "a path has 1 to 4095 bytes" },
	{ A_TEMPLATE, 1, 1, STRING_MAX,
	    "no such template: that is not a name, nor NAME:TAG", is_reference,
	    ERROR_NOT_FOUND },
	{ A_TEXT, 1, 1, STRING_MAX, "a reason is under 128K" },
	{ A_TIED, 1, 0, TIE_RENEWABLE, "no such tie", NULL, ERROR_NOT_FOUND },
	{ A_TIMEOUT, 1, 0, TEN_YEARS, "a timeout is ten years at most" },
	{ A_TITLE, 1, 1, STRING_MAX + 64, "a step's title is under 128K" },
	{ A_TTL, 1, 0, TEN_YEARS, "a ttl is ten years at most" },
	{ A_UID, 1, 0, UINT32_MAX - 1, "a uid is from 0 to 4294967294" },
	{ A_URL, 1, 1, 64 * KIB, "a URL has 1 byte to 64K" },
	{ A_USER, 1, 1, 256, "a user has 1 to 256 bytes" },
	{ A_VOLUME, VOLUMES_MAX, 1, STRING_MAX,
	    "a volume is given as NAME:/PATH or NAME:/PATH:ro, 8 at most; the "
	    "path has no . or .., and is not / nor in /dev, /proc or /sys; a "
	    "folder of the host cannot be mounted, so use cp",
	    is_volume },
};
static const struct field flag = { 0, 1, 0, 1, "a flag is 0 or 1, once" };

#define NARROWING A_ALLOW_OUT, A_DENY_OUT, A_HEADER, A_SECRET, A_SEALED

/* Both lists end at a zero. */
static const struct request {
	uint32_t type;
	uint32_t required[4];
	uint32_t optional[40];
} requests[] = {
	{ CTL_CREATE, { 0 },
	    { A_HISTORY, A_NO_HISTORY, A_TEMPLATE, A_NAME, A_LABEL, A_ENV,
		A_TTL, A_TIED, A_GROUP, A_NO_GROUPS, A_SNAPSHOT, A_COLD, A_IDLE,
		A_EXPIRY_ACTION, A_NODE, A_IMAGE, A_CPUS, A_MEMORY_SIZE,
		A_DISK_SIZE, A_USER, A_VOLUME, A_PUBLIC, NARROWING,
		A_NO_WRITES } },
	{ CTL_LIST, { 0 }, { A_ALL, A_LABEL, A_NODE } },
	{ CTL_SHOW, { A_SANDBOX }, { A_PORT, A_PORT_TOKEN } },
	{ CTL_SET, { A_SANDBOX },
	    { A_NAME, A_TTL, A_IDLE, A_LABEL, A_TIED, A_CPUS, A_MEMORY_SIZE,
		A_DISK_SIZE } },
	{ CTL_PAUSE, { A_SANDBOX }, { A_DISK, A_COLD, A_TTL } },
	{ CTL_RESUME, { A_SANDBOX }, { A_COLD, A_NODE } },
	{ CTL_RESTART, { A_SANDBOX } },
	{ CTL_DESTROY, { A_SANDBOX } },
	{ CTL_TIE, { A_SANDBOX } },
	{ CTL_CONSOLE, { A_SANDBOX } },
	{ CTL_STATUS },
	{ CTL_RELOAD },
	{ CTL_AUDIT, { 0 },
	    { A_SANDBOX, A_AFTER, A_FOLLOW, A_VERIFY, A_DENIED } },
	{ CTL_SNAPSHOT, { A_SANDBOX }, { A_NAME, A_COLD } },
	{ CTL_SNAPSHOTS, { 0 }, { A_SANDBOX } },
	{ CTL_FORGET, { A_SNAPSHOT } },
	{ CTL_ROLLBACK, { A_SANDBOX }, { A_SNAPSHOT, A_COLD, A_HISTORY } },
	{ CTL_BRANCH, { A_SANDBOX },
	    { A_COUNT, A_LABEL, A_TTL, A_TIED, A_NO_WRITES, A_NODE } },
	{ CTL_REWIND_BEGIN, { A_SANDBOX } },
	{ CTL_REWIND_END, { 0 }, { A_TEXT } },
	{ CTL_GROUPS, { A_SANDBOX },
	    { A_GROUP, A_NO_GROUPS, A_NARROW, NARROWING } },
	{ CTL_POLICY, { A_METHOD, A_URL }, { A_SANDBOX, A_GROUP, A_ADDRESS } },
	{ CTL_DENIALS, { A_SANDBOX, A_TIMEOUT } },
	{ CTL_SIGN_IN, { 0 }, { A_TTL, A_TEXT } },
	{ CTL_SESSION, { 0 }, { A_ALL } },
	{ CTL_SIGN_OUT, { 0 }, { A_ALL } },
	{ CTL_SUGGEST, { A_SANDBOX } },
	{ CTL_APPROVALS },
	{ CTL_APPROVE, { A_APPROVAL }, { A_CANCEL } },
	{ CTL_NODES },
	{ CTL_METRICS },
	{ CTL_DRAIN, { A_NODE }, { A_CANCEL } },
	{ CTL_VOLUME_CREATE, { 0 }, { A_NAME, A_TARGET, A_DISK_SIZE, A_NODE } },
	{ CTL_VOLUMES, { 0 }, { A_NODE } },
	{ CTL_VOLUME_REMOVE, { A_TARGET }, { A_NODE } },
	{ CTL_VOLUME_FILES, { A_TARGET, A_METHOD, A_PATH },
	    { A_DEPTH, A_UID, A_GID, A_MODE, A_FORCE } },
	{ CTL_VOLUME_COMMIT, { A_TARGET } },
	{ CTL_DIFF, { A_SANDBOX },
	    { A_SNAPSHOT, A_LATER, A_PATH, A_PATCH, A_FORCE } },
	{ CTL_GET_AT, { A_SANDBOX, A_SNAPSHOT, A_PATH },
	    { A_USER, A_METHOD, A_FORCE } },
	{ CTL_SAMPLES, { A_SANDBOX } },
	{ CTL_URL, { A_SANDBOX, A_PORT }, { A_CANCEL } },
	{ CTL_HISTORY, { A_SANDBOX } },
	{ CTL_UNDO, { A_SANDBOX }, { A_STEP, A_COLD } },
	{ CTL_PROMOTE, { A_SANDBOX }, { A_COLD } },
	{ CTL_BUILD, { A_TEMPLATE },
	    { A_BUILD_TAG, A_GROUP, A_NO_GROUPS, A_CPUS, A_MEMORY_SIZE,
		A_DISK_SIZE, A_TIMEOUT, A_TIED, A_NODE } },
	{ CTL_BUILD_START, { A_SANDBOX, A_ARG }, { A_BASE, A_SETUP } },
	{ CTL_BUILD_LOG, { A_TEMPLATE }, { A_AFTER, A_COUNT, A_NODE } },
	{ CTL_BUILDS, { 0 }, { A_TEMPLATE, A_NODE } },
	{ CTL_TEMPLATE_TAG, { A_TEMPLATE, A_BUILD_TAG }, { A_CANCEL, A_NODE } },
	{ CTL_TEMPLATE_REMOVE, { A_TEMPLATE }, { A_NODE } },
	{ CTL_BUILD_PRUNE, { 0 }, { A_NODE } },
	{ CTL_EXEC, { A_SANDBOX, A_ARG },
	    { A_ENV, A_USER, A_CWD, A_STDIN, A_TTY, A_ROWS, A_COLS, A_DETACH,
		A_TIMEOUT, A_TAG, A_HISTORY, A_NO_HISTORY, A_TITLE } },
	{ CTL_ATTACH, { A_SANDBOX }, { A_PID, A_TAG } },
	{ CTL_OUTPUT, { A_SANDBOX, A_PID } },
	{ CTL_WAIT, { A_SANDBOX, A_PID } },
	{ CTL_KILL, { A_SANDBOX, A_SIGNAL }, { A_PID, A_TAG } },
	{ CTL_PS, { A_SANDBOX } },
	{ CTL_PUT, { A_SANDBOX, A_PATH }, { A_USER } },
	{ CTL_GET, { A_SANDBOX, A_PATH }, { A_USER } },
	{ CTL_CONNECT, { A_SANDBOX, A_PORT }, { A_PORT_TOKEN } },
	{ CTL_FEED, { A_SANDBOX }, { A_PID, A_TAG } },
	{ CTL_FILES, { A_SANDBOX, A_METHOD, A_USER },
	    { A_PATH, A_TARGET, A_DEPTH, A_LABEL, A_ALL, A_DESCRIBE } },
	{ CTL_WATCHER, { A_SANDBOX, A_INDEX }, { A_DETACH } },
	{ CTL_INTERPRET, { A_SANDBOX, A_METHOD, A_PATH }, { A_ENV } },
};

uint32_t
schema_type(size_t index)
{
	return (index < nitems(requests) ? requests[index].type : 0);
}

static int
listed(const uint32_t *keys, uint32_t key)
{
	while (*keys != 0 && *keys != key)
		keys++;
	return (*keys != 0);
}

static const char *
check_field(const struct attrs *list, uint32_t key, size_t at_least,
    enum error_code *code)
{
	const struct field *f = &flag;
	size_t count = 0;
	uint64_t n;

	for (size_t i = 0; i < nitems(fields); i++)
		if (fields[i].key == key)
			f = &fields[i];
	ATTR_FOREACH(a, list, key) {
		if (ATTR_KIND(key) == ATTR_NUMBER)
			memcpy(&n, a.value, sizeof(n));
		else
			n = a.len - 1;
		if (++count > f->count || n < f->min || n > f->max ||
		    (f->valid != NULL && !f->valid(a.value))) {
			if (f->code != 0)
				*code = f->code;
			return (f->rule);
		}
	}
	return (count < at_least ? "the request is incomplete" : NULL);
}

const char *
schema_check(uint32_t type, const void *data, size_t len, enum error_code *code)
{
	const struct request *r = NULL;
	const uint32_t *key;
	const char *why;
	struct attrs list;

	*code = ERROR_INVALID;
	for (size_t i = 0; i < nitems(requests); i++)
		if (requests[i].type == type)
			r = &requests[i];
	if (r == NULL || attrs_parse(&list, data, len) == -1)
		return ("the request is malformed");

	/* To ignore an option would be to do something else than was asked. */
	ATTR_FOREACH(a, &list, 0)
		if (a.key != A_CLIENT && !listed(r->required, a.key) &&
		    !listed(r->optional, a.key))
			return ("this spaced does not know an option of the "
				"request; upgrade it");
	why = check_field(&list, A_CLIENT, 0, code);
	for (key = r->required; why == NULL && *key != 0; key++)
		why = check_field(&list, *key, 1, code);
	for (key = r->optional; why == NULL && *key != 0; key++)
		why = check_field(&list, *key, 0, code);
	return (why);
}
