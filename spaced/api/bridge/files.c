/* Jobs that describe, read, compare and watch files; and the interpreter. */

#include <sys/stat.h>

#include <bsd/string.h>
#include <inttypes.h>

#include "base/text.h"
#include "base/util.h"
#include "proto/agent.h"
#include "proto/difference.h"
#include "job.h"

#define PATCH_MAX (PEER_QUEUE_MAX / 2)

static json_t *
time_json(const struct attrs *list, uint32_t key)
{
	char text[TIME_SIZE];

	text_time(text, (int64_t)attrs_number(list, key, 0) / 1000000);
	return (json_string(text));
}

static const char *
name_of(const char *path)
{
	const char *slash = strrchr(path, '/');

	return (slash == NULL || slash[1] == '\0' ? path : slash + 1);
}

static json_t *
entry_json(const struct attrs *list)
{
	const char *path = attrs_string(list, A_PATH);
	const char *target = attrs_string(list, A_TARGET);
	mode_t mode = attrs_number(list, A_MODE, 0);
	char permissions[12];

	if (path == NULL)
		return (NULL);
	strmode(mode, permissions);
	permissions[10] = '\0';
	return (json_pack("{so so ss so si ss so so so so* sb so}", "name",
	    dialect_string(name_of(path)), "path", dialect_string(path), "type",
	    S_ISDIR(mode)     ? "FILE_TYPE_DIRECTORY" :
		S_ISLNK(mode) ? "FILE_TYPE_SYMLINK" :
				"FILE_TYPE_FILE",
	    "size",
	    json_sprintf("%" PRIu64, attrs_number(list, A_SIZE, 0) & INT64_MAX),
	    "mode", (int)(mode & ALLPERMS), "permissions", permissions, "owner",
	    dialect_string(attrs_string(list, A_USER)), "group",
	    dialect_string(attrs_string(list, A_GROUP)), "modifiedTime",
	    time_json(list, A_TIME), "symlinkTarget",
	    target != NULL ? dialect_string(target) : NULL, "isSymlink",
	    target != NULL, "metadata", job_pairs(list, A_LABEL)));
}

static json_t *
change_json(const struct attrs *list)
{
	static const char *const names[] = { [CHANGE_CREATE] = "CREATE",
		[CHANGE_WRITE] = "WRITE",
		[CHANGE_REMOVE] = "REMOVE",
		[CHANGE_RENAME] = "RENAME",
		[CHANGE_CHMOD] = "CHMOD" };
	uint64_t change = attrs_number(list, A_STATUS, UINT64_MAX);

	if (change >= nitems(names))
		return (NULL);
	return (json_pack("{so ss+ so*}", "name",
	    dialect_string(attrs_string(list, A_NAME)), "type", "EVENT_TYPE_",
	    names[change], "entry", entry_json(list)));
}

static int
on_done(struct job *job, const struct msg *msg, const struct attrs *list UNUSED)
{
	if (msg->type != AGENT_OK)
		return (-1);
	job_finish(job);
	return (0);
}

static int
on_item(struct job *job, const struct msg *msg, const struct attrs *list)
{
	json_t *item = NULL;

	if (msg->type == AGENT_ENTRY)
		item = entry_json(list);
	else if (msg->type == AGENT_CHANGE)
		item = change_json(list);
	if (item == NULL)
		return (on_done(job, msg, list));
	job_add_item(job, item);
	return (0);
}

static int
on_bytes(struct job *job, const struct msg *msg, const struct attrs *list)
{
	if (msg->type != AGENT_STDOUT)
		return (on_done(job, msg, list));
	buf_add(&job->output, msg->data, msg->len);
	job_flush(job);
	return (0);
}

static int
on_watched(struct job *job, const struct msg *msg, const struct attrs *list)
{
	json_t *change;

	if (msg->type == AGENT_STARTED)
		job_add_frame(job, json_pack("{s{}}", "start"));
	else if (msg->type == AGENT_CHANGE &&
	    (change = change_json(list)) != NULL)
		job_add_frame(job, json_pack("{so}", "filesystem", change));
	else
		return (-1);
	return (0);
}

static int
on_watcher(struct job *job, const struct msg *msg, const struct attrs *list)
{
	dialect_add_json(&job->output,
	    json_pack("{so}", "watcherId",
		json_sprintf("%" PRIu64, attrs_number(list, A_INDEX, 0))));
	return (on_done(job, msg, list));
}

static json_t *
number_json(const struct attrs *list, uint32_t key)
{
	return (json_integer(attrs_number(list, key, 0) & INT64_MAX));
}

static json_t *
volume_entry_json(const struct attrs *list)
{
	const char *path = attrs_string(list, A_PATH);
	const char *target = attrs_string(list, A_TARGET);
	mode_t mode = attrs_number(list, A_MODE, 0);

	return (json_pack("{so so ss so si so so so so so so*}", "name",
	    dialect_string(name_of(path)), "path", dialect_string(path), "type",
	    S_ISDIR(mode)     ? "directory" :
		S_ISLNK(mode) ? "symlink" :
		S_ISREG(mode) ? "file" :
				"unknown",
	    "size", number_json(list, A_SIZE), "mode", (int)(mode & ALLPERMS),
	    "uid", number_json(list, A_UID), "gid", number_json(list, A_GID),
	    "atime", time_json(list, A_ACCESS_TIME), "mtime",
	    time_json(list, A_TIME), "ctime", time_json(list, A_CHANGE_TIME),
	    "target", target != NULL ? dialect_string(target) : NULL));
}

static int
on_volume_entry(
    struct job *job, const struct msg *msg, const struct attrs *list)
{
	if (msg->type != AGENT_ENTRY || attrs_string(list, A_PATH) == NULL)
		return (on_done(job, msg, list));
	job_add_item(job, volume_entry_json(list));
	return (0);
}

static int
on_difference(struct job *job, const struct msg *msg, const struct attrs *list)
{
	json_t *difference;

	if (msg->type != AGENT_DIFFERENCE ||
	    (difference = difference_json(list)) == NULL)
		return (on_done(job, msg, list));
	job_add_item(job, difference);
	return (0);
}

/* git would apply the start of a patch, so none leaves until it is whole. */
static int
on_patch(struct job *job, const struct msg *msg, const struct attrs *list)
{
	struct buf whole;

	if (msg->type == AGENT_STDOUT) {
		if (job->output.len + msg->len > PATCH_MAX)
			job_fail(job, 413,
			    "the patch is over 32M; give a narrower path, or "
			    "use "
			    "spacectl diff");
		else
			buf_add(&job->output, msg->data, msg->len);
		return (0);
	}
	if (msg->type != AGENT_OK)
		return (-1);
	whole = job->output;
	job->output = (struct buf){ 0 };
	while (whole.len > JOB_QUEUE_HIGH) {
		buf_move(&job->output, &whole, JOB_QUEUE_HIGH);
		job_flush(job);
	}
	job->output = whole;
	return (on_done(job, msg, list));
}

static int
pass_request(struct job *job)
{
	if (job_pass_input(job, AGENT_DATA_MAX) > 0)
		return (1);
	if (job->input_ended && !job->input_closed)
		peer_send(job->agent, AGENT_STDIN, 0, -1, NULL, 0);
	job->input_closed = job->input_ended;
	return (0);
}

const struct job_ops done_ops = { "{", "}", on_done };
const struct job_ops entry_ops = { "{\"entry\":", "}", on_item };
const struct job_ops entries_ops = { "{\"entries\":[", "]}", on_item };
const struct job_ops changes_ops = { "{\"events\":[", "]}", on_item };
const struct job_ops download_ops = { .message = on_bytes };
const struct job_ops watch_ops = { .message = on_watched };
const struct job_ops watcher_ops = { .message = on_watcher };
const struct job_ops volume_entry_ops = { .message = on_volume_entry,
	.pump = pass_request };
const struct job_ops volume_entries_ops = { "[", "]", on_volume_entry };
const struct job_ops differences_ops = { "[", "]", on_difference };
const struct job_ops patch_ops = { .message = on_patch };
const struct job_ops interpret_ops = { .message = on_bytes,
	.pump = pass_request };
