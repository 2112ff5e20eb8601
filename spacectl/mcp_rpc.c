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

#include "mcp.h"
#include "util.h"

#define META_VERSION "io.modelcontextprotocol/protocolVersion"
#define META_SERVER  "io.modelcontextprotocol/serverInfo"
#define CACHE_MS     3600000
#define STALL_MS     1000

#define INSTRUCTIONS                                                         \
	"These tools work in a sandbox: a Linux virtual machine that keeps " \
	"its files and processes between calls. Take a snapshot before a "   \
	"risky step, and roll back if it goes wrong."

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

static int output = -1, broken;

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

/* A client may be slow to read, so no write is one that could block. */
static void
send_line(const char *line, size_t len)
{
	ssize_t n;

	while (len > 0 && !broken) {
		if (poll(&(struct pollfd){ output, POLLOUT }, 1, STALL_MS) != 1)
			tools_renew();
		else if ((n = write(output, line, MIN(len, PIPE_BUF))) != -1) {
			line += n;
			len -= n;
		} else
			broken = errno != EINTR && errno != EAGAIN;
	}
}

/* Takes value. */
static void
respond(json_t *id, const char *key, json_t *value)
{
	json_t *message = json_pack(
	    "{ss sO? so}", "jsonrpc", "2.0", "id", id, key, value);
	char *line;
	size_t len;

	if ((line = json_dumps(message, JSON_COMPACT)) == NULL)
		fatalx("cannot encode an answer");
	len = strlen(line);
	line[len] = '\n';
	send_line(line, len + 1);
	free(line);
	json_decref(message);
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
	call->stateless = 1;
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
handle_list(struct mcp_call *call, UNUSED json_t *params)
{
	reply_lasting(call, json_pack("{so}", "tools", tools_describe()));
}

static void
handle_call(struct mcp_call *call, json_t *params)
{
	json_t *given = json_object_get(params, "arguments");

	if (given != NULL && !json_is_null(given) && !json_is_object(given))
		refuse(call->id, RPC_PARAMS, "arguments must be an object");
	else if (tools_call(call, word(params, "name"), given) == -1)
		refuse(call->id, RPC_PARAMS, "no such tool; see tools/list");
}

static const struct {
	const char *name;
	void (*fn)(struct mcp_call *, json_t *);
} methods[] = {
	{ "initialize", handle_initialize },
	{ "server/discover", handle_discover },
	{ "ping", handle_ping },
	{ "tools/list", handle_list },
	{ "tools/call", handle_call },
};

static void
handle_request(json_t *id, const char *method, json_t *params)
{
	const char *asked = word(
	    json_object_get(params, "_meta"), META_VERSION);
	int version = find_version(asked);
	struct mcp_call call = { id, version == VERSION_STATELESS };

	if (*asked != '\0' && version == -1) {
		respond(id, "error",
		    json_pack("{si ss s{so ss}}", "code", RPC_VERSION,
			"message", "unsupported protocol version", "data",
			"supported", list_versions(), "requested", asked));
		return;
	}
	for (size_t i = 0; i < nitems(methods); i++)
		if (strcmp(method, methods[i].name) == 0) {
			methods[i].fn(&call, params);
			return;
		}
	refuse(id, RPC_METHOD, "no such method");
}

static void
handle_message(const json_t *message)
{
	json_t *id = json_object_get(message, "id");
	json_t *params = json_object_get(message, "params");
	const char *method = word(message, "method");
	int has_id = json_is_string(id) || json_is_number(id);

	/* We ask nothing, and to answer an answer could go on for ever. */
	if (json_object_get(message, "result") != NULL ||
	    json_object_get(message, "error") != NULL)
		return;
	if (strcmp(word(message, "jsonrpc"), "2.0") != 0 || *method == '\0' ||
	    (id != NULL && !has_id))
		refuse(has_id ? id : NULL, RPC_REQUEST,
		    "expected one JSON-RPC 2.0 request");
	else if (has_id)
		handle_request(id, method, params);
	else if (strcmp(method, "notifications/cancelled") == 0 &&
	    (id = json_object_get(params, "requestId")) != NULL)
		tools_cancel(id);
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
