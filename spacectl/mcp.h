#ifndef MCP_H
#define MCP_H

/* The parts of "spacectl mcp", a server of the Model Context Protocol. */

#include <poll.h>
#include <stddef.h>

#include <jansson.h>

#include "base/log.h"
#include "args.h"

#define MCP_LINE_MAX   (16 << 20) /* of a request */
#define MCP_OUTPUT_MAX (32 << 10) /* of a guest's bytes in one answer */
#define MCP_FILE_MAX   16777216	  /* 16 MiB, to edit; in digits for scripts */
#define MCP_JOBS_MAX   64
#define MCP_JOB_FDS    (2 * MCP_JOBS_MAX)
#define MCP_WORDS_MAX  5 /* that a script takes */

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
/* Drop that call with no answer.  NULL is every call. */
void rpc_cancel(const json_t *id);
/* Send the progress notifications that are due.  Returns a poll(2) timeout. */
int rpc_progress(void);
/* Whether the client has stopped taking answers. */
int rpc_is_broken(void);

/* mcp_job.c: commands under way. */
typedef int job_filter(int from, int to, const void *arg);

struct job_spec {
	const struct args *exec; /* of the command exec, or diff */
	const char *title;	 /* of its step; or NULL, if it only reads */
	const void *input;	 /* or NULL */
	size_t input_len;

	/*
	 * Without a filter, the job answers the call with the command's output.
	 * With one, the standard output passes through that in a confined
	 * child, and done gets the result and answers.  The result is NULL if
	 * the call was cancelled, or has been told of a failure.
	 */
	job_filter *filter;
	const void *filter_arg;
	void (*done)(void *arg, const struct buf *result);
	void *arg;
};

void job_start(const struct mcp_call *call, const struct job_spec *spec);
/* Kill its command, and give no answer.  NULL is every job. */
void job_cancel(const json_t *id);
/* Fills fds, and returns how many jobs there are. */
int jobs_watch(struct pollfd fds[MCP_JOB_FDS]);
void jobs_advance(const struct pollfd fds[MCP_JOB_FDS]);

/* mcp_tools.c: the tools, and the sandboxes that they may touch. */
int tools_init(const struct args *args);
json_t *tools_describe(void);
/* Returns -1 if there is no such tool.  Otherwise it answers, now or later. */
int tools_call(const struct mcp_call *call, const char *name, json_t *given);
/* For rpc_cancel(): stop the work. */
void tools_cancel(const json_t *id);
/* Keep the server's sandboxes tied to it.  Returns a timeout for poll(2). */
int tools_renew(void);
/* Destroy the server's sandboxes. */
void tools_finish(void);

/* A call whose arguments have been checked. */
struct mcp_use {
	const struct mcp_call *call;
	json_t *given;
	const char *sandbox;
};

void tools_answer(const struct mcp_use *use, int failed, const char *fmt, ...)
    PRINTF_LIKE(3, 4);
/* The daemon's answer, or NULL once the call has been told why not. */
json_t *tools_ask(
    const struct mcp_use *use, uint32_t type, struct buf *request);
const char *tools_text(const struct mcp_use *use, const char *name);
uint64_t tools_number(
    const struct mcp_use *use, const char *name, uint64_t otherwise);
/* Have the guest's /bin/sh run a script, with words that end at a NULL. */
void tools_execute(const struct mcp_use *use, const char *script,
    const char *const *words, struct job_spec spec);

/* mcp_history.c */
void tool_history(const struct mcp_use *use);
void tool_diff(const struct mcp_use *use);
void tool_undo(const struct mcp_use *use);

/* mcp_file.c: the file tools. */
void tool_read(const struct mcp_use *use);
void tool_write(const struct mcp_use *use);
void tool_edit(const struct mcp_use *use);
/* As job_cancel(), for the calls that wait their turn. */
void files_cancel(const json_t *id);

/* mcp_page.c: the file tools' filters.  Each writes a report, then bytes. */
struct file_version {
	uint64_t name; /* a checksum of its real path */
	uint64_t sum, size;
};

struct file_report {
	struct file_version version;
	uint64_t start, stop; /* of what was taken from the file */
	uint64_t len;	      /* of the bytes that follow */
	uint64_t matches;     /* of an edit's old text */
	uint64_t is_cut;      /* more was wanted than could be given */
	uint64_t is_utf8;     /* or else the bytes that follow are escaped */
	uint64_t is_printable;
};

struct file_edit {
	const char *old, *new;
	size_t old_len, new_len;
	int all;
};

int page_stream(int from, int to, const void *arg);
int edit_stream(int from, int to, const void *edit);

/* mcp_clip.c: copy the start and end of a stream, as printable text. */
#define CLIP_TEXT_MAX (4 * MCP_OUTPUT_MAX + 128)
#define CLIP_NOTE_END " bytes left out]\n"
int clip_stream(int from, int to, const void *arg);
/* Move at most a character's length from at, until one starts there. */
size_t clip_boundary(const unsigned char *data, size_t at, int step);

#endif
