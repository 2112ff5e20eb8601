#ifndef MCP_H
#define MCP_H

/* The parts of "spacectl mcp", a server of the Model Context Protocol. */

#include <poll.h>
#include <stddef.h>

#include <jansson.h>

#include "args.h"

#define MCP_LINE_MAX   (16 << 20) /* of a request */
#define MCP_OUTPUT_MAX (32 << 10) /* of a guest's bytes in one answer */
#define MCP_JOBS_MAX   64

/* A request that is yet to be answered. */
struct mcp_call {
	json_t *id;
	int stateless; /* of a revision that has no handshake */
};

/* mcp_rpc.c: the protocol. */
void rpc_init(int output);
void rpc_input(const void *data, size_t len);
/* Answer a tool's call.  Takes text, which is NULL if it was not UTF-8. */
void rpc_answer(const struct mcp_call *call, int failed, json_t *text);
/* Whether the client has stopped taking answers. */
int rpc_is_broken(void);

/* mcp_tools.c: the tools, and the sandboxes that they may touch. */
int tools_init(const struct args *args);
json_t *tools_describe(void);
/* Returns -1 if there is no such tool.  Otherwise it answers, now or later. */
int tools_call(const struct mcp_call *call, const char *name, json_t *given);

/* mcp_job.c: commands under way. */
struct job_spec {
	const struct args *exec; /* as for command_exec() */
	const void *input;
	size_t input_len;
	const char *silence; /* the answer, if it succeeds with no output */
};

void job_start(const struct mcp_call *call, const struct job_spec *spec);
/* Kill its command, and give no answer.  NULL is every job. */
void job_cancel(const json_t *id);
/* Fills fds, and returns how many jobs there are. */
int jobs_watch(struct pollfd fds[MCP_JOBS_MAX]);
void jobs_advance(const struct pollfd fds[MCP_JOBS_MAX]);

/* mcp_clip.c: copy the start and end of a stream, as printable text. */
#define CLIP_TEXT_MAX (4 * MCP_OUTPUT_MAX + 128)
int clip_stream(int from, int to);

#endif
