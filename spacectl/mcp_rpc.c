/*
 * MCP's messages: JSON-RPC 2.0, one to a line.  They are the client's, and are
 * not trusted.
 */

#include <sys/param.h>

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <bsd/sys/queue.h>

#include "base/util.h"
#include "mcp.h"

#define META_VERSION	  "io.modelcontextprotocol/protocolVersion"
#define META_SERVER	  "io.modelcontextprotocol/serverInfo"
#define META_CAPABILITIES "io.modelcontextprotocol/clientCapabilities"
#define PROGRESS_MS	  2000
#define CACHE_MS	  3600000
#define STALL_MS	  1000

#define INSTRUCTIONS                                                         \
	"These tools work in a sandbox: a Linux virtual machine that keeps " \
	"its files and processes between calls. If a step goes wrong, undo " \
	"it. To compare several ways, try each in a branch and promote the " \
	"best."

enum rpc_error {
	RPC_PARSE = -32700,
	RPC_REQUEST = -32600,
	RPC_METHOD = -32601,
	RPC_PARAMS = -32602,
	RPC_VERSION = -32022,
};

/* Newest first.  All but the first begin with a handshake. */
enum { VERSION_STATELESS, VERSION_HANDSHAKE };
static const char *const versions[] = { "2026-07-28", "2025-11-25",
	"2025-06-18", "2025-03-26", "2024-11-05" };

/* A tool's call, until it is answered or cancelled. */
struct pending {
	LIST_ENTRY(pending) entry;
	json_t *id;
	json_t *token; /* for its progress, or NULL */
	int64_t started, due;
};

static LIST_HEAD(, pending) calls;
static int output = -1, broken;
static int sending; /* a line is partly written */

void
rpc_init(int fd)
{
	output = fd;
}

int
rpc_is_broken(void)
{
	return (broken);
}

static int
is_writable(int timeout)
{
	return (poll(&(struct pollfd){ output, POLLOUT }, 1, timeout) == 1);
}

/* A client may be slow to read, so no write is one that could block. */
static void
send_line(const char *line, size_t len)
{
	ssize_t n;

	sending = 1;
	while (len > 0 && !broken) {
		if (!is_writable(STALL_MS))
			tools_renew();
		else if ((n = write(output, line, MIN(len, PIPE_BUF))) != -1) {
			line += n;
			len -= n;
		} else
			broken = errno != EINTR && errno != EAGAIN;
	}
	sending = 0;
}

/* Takes message.  The line has no NUL at its end. */
static char *
encode(json_t *message, size_t *len)
{
	char *line;

	if ((line = json_dumps(message, JSON_COMPACT)) == NULL)
		fatalx("cannot encode a message");
	json_decref(message);
	*len = strlen(line) + 1;
	line[*len - 1] = '\n';
	return (line);
}

/* Takes value.  An id that could not be read is left out: MCP has no null one.
 */
static void
respond(json_t *id, const char *key, json_t *value)
{
	char *line;
	size_t len;

	line = encode(
	    json_pack("{ss sO* so}", "jsonrpc", "2.0", "id", id, key, value),
	    &len);
	send_line(line, len);
	free(line);
}

static struct pending *
pending_find(const json_t *id)
{
	struct pending *p;

	LIST_FOREACH(p, &calls, entry)
		if (json_equal(p->id, id))
			break;
	return (p);
}

static void
pending_add(json_t *id, json_t *token)
{
	struct pending *p = xcalloc(1, sizeof(*p));

	p->id = json_incref(id);
	p->token = json_incref(token);
	p->started = monotonic_ms();
	p->due = p->started + PROGRESS_MS;
	LIST_INSERT_HEAD(&calls, p, entry);
}

static void
pending_free(struct pending *p)
{
	if (p == NULL)
		return;
	LIST_REMOVE(p, entry);
	json_decref(p->id);
	json_decref(p->token);
	free(p);
}

/*
 * This may run while the daemon is awaited, when send_line() must not stall
 * and renew ties.  So it sends only what the client can take at once.
 */
static void
send_progress(const struct pending *p, json_int_t seconds)
{
	char *line;
	size_t len;

	line = encode(
	    json_pack("{ss ss s{sO sI so}}", "jsonrpc", "2.0", "method",
		"notifications/progress", "params", "progressToken", p->token,
		"progress", seconds, "message",
		json_sprintf("running for %lld seconds", seconds)),
	    &len);
	if (!sending && len <= PIPE_BUF && is_writable(0))
		send_line(line, len);
	free(line);
}

int
rpc_progress(void)
{
	int64_t now = monotonic_ms(), timeout = -1;
	struct pending *p;

	LIST_FOREACH(p, &calls, entry) {
		if (p->token == NULL)
			continue;
		if (now >= p->due) {
			send_progress(p, (now - p->started) / 1000);
			p->due = now + PROGRESS_MS;
		}
		if (timeout == -1 || p->due - now < timeout)
			timeout = p->due - now;
	}
	return (timeout);
}

void
rpc_cancel(const json_t *id)
{
	struct pending *p, *next;

	LIST_FOREACH_SAFE(p, &calls, entry, next)
		if (id == NULL || json_equal(p->id, id))
			pending_free(p);
	tools_cancel(id);
}

static void
refuse(json_t *id, enum rpc_error code, const char *why)
{
	respond(
	    id, "error", json_pack("{si ss}", "code", code, "message", why));
}

static json_t *
server_info(void)
{
	return (json_pack("{ss ss}", "name", "spaced", "version", VERSION));
}

static void
reply(const struct mcp_call *call, json_t *result)
{
	if (call->stateless)
		json_object_update_new(result,
		    json_pack("{ss s{so}}", "resultType", "complete", "_meta",
			META_SERVER, server_info()));
	respond(call->id, "result", result);
}

static void
reply_lasting(const struct mcp_call *call, json_t *result)
{
	if (call->stateless)
		json_object_update_new(result,
		    json_pack(
			"{si ss}", "ttlMs", CACHE_MS, "cacheScope", "private"));
	reply(call, result);
}

void
rpc_answer(const struct mcp_call *call, int failed, json_t *text)
{
	pending_free(pending_find(call->id));
	if (text == NULL) {
		text = json_string("the answer was not text");
		failed = 1;
	}
	reply(call,
	    json_pack("{s[{ss so}] sb}", "content", "type", "text", "text",
		text, "isError", failed));
}

/* An object's member if it is a string with no NUL, or else "". */
static const char *
word(const json_t *object, const char *key)
{
	const json_t *value = json_object_get(object, key);
	const char *s = json_string_value(value);

	return (s != NULL && strlen(s) == json_string_length(value) ? s : "");
}

/* Whether it will do as a request's id, or as a progress token. */
static int
is_id(const json_t *value)
{
	double n = json_real_value(value);

	return (json_is_string(value) || json_is_integer(value) ||
	    (json_is_real(value) && n > -0x1p53 && n < 0x1p53 &&
		n == (double)(int64_t)n));
}

/* An object's member, or NULL if it is absent or null. */
static json_t *
member(const json_t *object, const char *key)
{
	json_t *value = json_object_get(object, key);

	return (json_is_null(value) ? NULL : value);
}

static int
find_version(const char *name)
{
	for (size_t i = 0; i < nitems(versions); i++)
		if (strcmp(name, versions[i]) == 0)
			return (i);
	return (-1);
}

static json_t *
list_versions(void)
{
	json_t *list = json_array();

	for (size_t i = 0; i < nitems(versions); i++)
		json_array_append_new(list, json_string(versions[i]));
	return (list);
}

static void
handle_initialize(struct mcp_call *call, json_t *params)
{
	int version = find_version(word(params, "protocolVersion"));

	reply(call,
	    json_pack("{ss s{s{}} so ss}", "protocolVersion",
		versions[version < VERSION_HANDSHAKE ? VERSION_HANDSHAKE :
						       version],
		"capabilities", "tools", "serverInfo", server_info(),
		"instructions", INSTRUCTIONS));
}

static void
handle_discover(struct mcp_call *call, UNUSED json_t *params)
{
	if (!call->stateless) {
		refuse(call->id, RPC_PARAMS,
		    "_meta must give a " META_VERSION " that has this method");
		return;
	}
	reply_lasting(call,
	    json_pack("{so s{s{}} ss}", "supportedVersions", list_versions(),
		"capabilities", "tools", "instructions", INSTRUCTIONS));
}

static void
handle_ping(struct mcp_call *call, UNUSED json_t *params)
{
	reply(call, json_object());
}

static void
handle_list(struct mcp_call *call, json_t *params)
{
	if (*word(params, "cursor") != '\0')
		refuse(
		    call->id, RPC_PARAMS, "the list has one page; omit cursor");
	else
		reply_lasting(
		    call, json_pack("{so}", "tools", tools_describe()));
}

static void
handle_call(struct mcp_call *call, json_t *params)
{
	json_t *given = member(params, "arguments");
	json_t *token = member(member(params, "_meta"), "progressToken");

	if (given != NULL && !json_is_object(given)) {
		refuse(call->id, RPC_PARAMS, "arguments must be an object");
		return;
	}
	if (token != NULL && !is_id(token)) {
		refuse(call->id, RPC_PARAMS,
		    "progressToken must be a string or an integer");
		return;
	}
	pending_add(call->id, token);
	if (tools_call(call, word(params, "name"), given) == -1) {
		pending_free(pending_find(call->id));
		refuse(call->id, RPC_PARAMS, "no such tool; see tools/list");
	}
}

static const struct {
	const char *name;
	void (*fn)(struct mcp_call *, json_t *);
	int handshake_only; /* the stateless revision has dropped it */
} methods[] = {
	{ "initialize", handle_initialize, 1 },
	{ "server/discover", handle_discover },
	{ "ping", handle_ping, 1 },
	{ "tools/list", handle_list },
	{ "tools/call", handle_call },
};

static void
handle_request(json_t *id, const char *method, json_t *params)
{
	const json_t *meta = member(params, "_meta");
	const char *asked = word(meta, META_VERSION);
	int version = find_version(asked);
	struct mcp_call call = { id, version == VERSION_STATELESS };

	if (*asked != '\0' && version == -1) {
		respond(id, "error",
		    json_pack("{si ss s{so ss}}", "code", RPC_VERSION,
			"message", "unsupported protocol version", "data",
			"supported", list_versions(), "requested", asked));
		return;
	}
	if (call.stateless &&
	    !json_is_object(member(meta, META_CAPABILITIES))) {
		refuse(id, RPC_PARAMS, "_meta must have " META_CAPABILITIES);
		return;
	}
	for (size_t i = 0; i < nitems(methods); i++)
		if (strcmp(method, methods[i].name) == 0 &&
		    !(call.stateless && methods[i].handshake_only)) {
			methods[i].fn(&call, params);
			return;
		}
	refuse(id, RPC_METHOD, "no such method");
}

static void
handle_message(const json_t *message)
{
	json_t *id = json_object_get(message, "id");
	json_t *params = member(message, "params");
	const char *method = word(message, "method");
	int has_id = is_id(id);

	/* We ask nothing, and to answer an answer could go on for ever. */
	if (json_object_get(message, "result") != NULL ||
	    json_object_get(message, "error") != NULL)
		return;
	if (strcmp(word(message, "jsonrpc"), "2.0") != 0 || *method == '\0')
		refuse(has_id ? id : NULL, RPC_REQUEST,
		    "expected one JSON-RPC 2.0 request");
	else if (id != NULL && !has_id)
		refuse(NULL, RPC_REQUEST, "id must be a string or an integer");
	else if (has_id && pending_find(id) != NULL)
		refuse(id, RPC_REQUEST, "a call with that id is under way");
	else if (has_id && params != NULL && !json_is_object(params))
		refuse(id, RPC_PARAMS, "params must be an object");
	else if (has_id)
		handle_request(id, method, params);
	else if (strcmp(method, "notifications/cancelled") == 0 &&
	    (id = json_object_get(params, "requestId")) != NULL)
		rpc_cancel(id);
}

static void
handle_line(const struct buf *line)
{
	json_t *message;

	if (line->len == 0 || (line->len == 1 && line->data[0] == '\r'))
		return;
	if ((message = json_loadb((const char *)line->data, line->len,
		 JSON_ALLOW_NUL | JSON_DECODE_ANY, NULL)) == NULL)
		refuse(NULL, RPC_PARSE, "the line is not JSON in UTF-8");
	else
		handle_message(message);
	json_decref(message);
}

void
rpc_input(const void *data, size_t len)
{
	static struct buf line;
	static int skipping;
	const char *p = data, *end = p + len, *newline;

	while (p < end) {
		newline = memchr(p, '\n', end - p);
		len = (newline != NULL ? newline : end) - p;
		if (!skipping && line.len + len > MCP_LINE_MAX) {
			refuse(
			    NULL, RPC_REQUEST, "a request has at most 16 MiB");
			buf_free(&line);
			skipping = 1;
		}
		if (!skipping)
			buf_add(&line, p, len);
		if (newline == NULL)
			return;
		handle_line(&line);
		buf_free(&line);
		skipping = 0;
		p = newline + 1;
	}
}
