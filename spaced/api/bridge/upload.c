/* Uploads: from a body, perhaps compressed or of many parts, to files. */

#include <stdlib.h>
#include <string.h>

#include <zlib.h>

#include "base/util.h"
#include "proto/agent.h"
#include "job.h"
#include "multipart.h"

#define GZIP_ONLY (MAX_WBITS + 16)

struct upload {
	z_stream gzip;
	int gzip_whole;	  /* a member has just ended */
	struct buf plain; /* not yet parsed */
	struct multipart parts;
	size_t nfiles;
};

static void
begin_file(struct job *job, const char *path)
{
	struct buf body = { 0 };

	attr_add_string(&body, A_PATH, path);
	peer_send(job->agent, AGENT_NEXT_FILE, 0, -1, body.data, body.len);
	buf_free(&body);
	job->upload->nfiles++;
}

/* No bytes at all end the file. */
static void
send_bytes(struct job *job, const void *data, size_t len)
{
	peer_send(job->agent, AGENT_STDIN, 0, -1, data, len);
}

static void
begin(struct job *job)
{
	struct upload *u = job->upload = xcalloc(1, sizeof(*u));

	if (job->start.gzip && inflateInit2(&u->gzip, GZIP_ONLY) != Z_OK)
		fatalx("out of memory");
	if (job->start.boundary[0] != '\0')
		u->parts.boundary = job->start.boundary;
	else
		begin_file(job, job->start.path);
}

/* Each of these steps returns 1 after progress, 0 without, or -1. */
static int
decode(struct job *job, struct upload *u)
{
	size_t len = job->input.len < JOB_INPUT_MAX ? job->input.len :
						      JOB_INPUT_MAX;
	int rv;

	if (!job->start.gzip) {
		buf_add(&u->plain, job->input.data, len);
		buf_drop(&job->input, len);
		return (len > 0);
	}
	u->gzip.next_in = job->input.data;
	u->gzip.avail_in = len;
	u->gzip.next_out = buf_reserve(&u->plain, JOB_INPUT_MAX);
	u->gzip.avail_out = JOB_INPUT_MAX;
	if ((rv = inflate(&u->gzip, Z_NO_FLUSH)) == Z_BUF_ERROR)
		return (0);
	if (rv != Z_OK && rv != Z_STREAM_END) {
		job_fail(job, 400, "the body is not gzip");
		return (-1);
	}
	buf_drop(&job->input, len - u->gzip.avail_in);
	u->plain.len += JOB_INPUT_MAX - u->gzip.avail_out;
	if ((u->gzip_whole = rv == Z_STREAM_END))
		inflateReset(&u->gzip);
	return (1);
}

static int
split(struct job *job, struct upload *u)
{
	enum multipart_state before = u->parts.state;
	const char *path = job->start.path;
	ssize_t used;

	if ((used = multipart_parse(&u->parts, &u->plain)) == -1)
		job_fail(job, 400, u->parts.error);
	if (used <= 0)
		return (used);
	if (before == MULTIPART_DATA)
		send_bytes(
		    job, u->plain.data, u->parts.state == before ? used : 0);
	else if (u->parts.state == MULTIPART_DATA) {
		if (*path != '\0' ? u->nfiles > 0 :
				    *u->parts.filename == '\0') {
			job_fail(job, 400,
			    "give either a path and one file, or a filename "
			    "for each");
			return (-1);
		}
		begin_file(job, *path != '\0' ? path : u->parts.filename);
	}
	buf_drop(&u->plain, used);
	return (1);
}

static int
pass(struct job *job, struct upload *u)
{
	if (u->plain.len == 0)
		return (0);
	send_bytes(job, u->plain.data, u->plain.len);
	buf_drop(&u->plain, u->plain.len);
	return (1);
}

static int
pump(struct job *job)
{
	struct upload *u;
	int rv;

	if (job->input_closed)
		return (0);
	if (job->upload == NULL)
		begin(job);
	u = job->upload;
	if ((rv = (u->parts.boundary != NULL ? split : pass)(job, u)) == 0)
		rv = decode(job, u);
	if (rv != 0 || !job->input_ended)
		return (rv == 1);

	job->input_closed = 1;
	if ((job->start.gzip && !u->gzip_whole) ||
	    (u->parts.boundary != NULL && u->parts.state != MULTIPART_DONE)) {
		job_fail(job, 400, "the body is cut short");
		return (0);
	}
	if (u->parts.boundary == NULL)
		send_bytes(job, NULL, 0);
	peer_send(job->agent, AGENT_OK, 0, -1, NULL, 0);
	return (0);
}

/* Older SDKs refuse a field that they do not know, even an empty one. */
static int
on_written(struct job *job, const struct msg *msg, const struct attrs *list)
{
	const char *path = attrs_string(list, A_PATH);

	if (msg->type == AGENT_OK)
		job_finish(job);
	else if (msg->type != AGENT_ENTRY || path == NULL)
		return (-1);
	else
		job_add_item(job,
		    json_pack("{so so ss so*}", "name",
			dialect_string(basename(path)), "path",
			dialect_string(path), "type", "file", "metadata",
			attrs_count(list, A_LABEL) > 0 ?
			    job_pairs(list, A_LABEL) :
			    NULL));
	return (0);
}

static void
release(struct job *job)
{
	if (job->upload == NULL)
		return;
	if (job->start.gzip)
		inflateEnd(&job->upload->gzip);
	buf_free(&job->upload->plain);
	free(job->upload);
}

const struct job_ops upload_ops = { "[", "]", on_written, pump, release };
