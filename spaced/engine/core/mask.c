/*
 * Masking secrets.  keyd gets a value's strings as one text, and answers with a
 * mark for each byte, so the engine learns no secret that was not in the text.
 */

#include <sys/param.h>

#include <bsd/sys/queue.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "policy/egress.h"
#include "proto/gateway.h"
#include "core/mask.h"
#include "core/mask_pattern.h"
#include "core/node.h"
#include "core/settings.h"
#include "core/value.h"

#define MASK "***"

struct job {
	STAILQ_ENTRY(job) entry;
	json_t *value;
	struct buf text;  /* value's strings and keys, each with its NUL */
	struct buf marks; /* one for each byte of text */
	mask_fn *fn;
	void *arg;
};

static STAILQ_HEAD(, job) jobs = STAILQ_HEAD_INITIALIZER(jobs);
static int is_keyd_lost;
static int is_asking; /* keyd is searching the first job's text */

json_t *
mask_string(const char *s)
{
	return (s != NULL ? json_string_nocheck(s) : json_null());
}

static void
add_string(struct job *job, const char *s, int is_secret)
{
	size_t size = strlen(s) + 1;

	buf_add(&job->text, s, size);
	memset(buf_reserve(&job->marks, size), is_secret, size);
	job->marks.len += size;
}

/* Mark what looks like a secret in the strings added since offset start. */
static void
mark_shapes(struct job *job, size_t start)
{
	if (job->text.len > start)
		mask_pattern_mark((const char *)job->text.data + start,
		    job->marks.data + start, job->text.len - start - 1);
}

/* The recursion is as deep as the engine's own values. */
static void
flatten(struct job *job, json_t *value, int is_secret) /* NOLINT */
{
	size_t start = job->text.len, i;
	const char *key;
	json_t *item;

	if (json_is_string(value))
		add_string(job, json_string_value(value), is_secret);
	json_array_foreach(value, i, item)
		if (json_is_string(item))
			add_string(job, json_string_value(item), is_secret);
		else
			flatten(job, item, is_secret);
	mark_shapes(job, start);
	json_object_foreach(value, key, item) {
		start = job->text.len;
		add_string(job, key, 0);
		mark_shapes(job, start);
		flatten(job, item, mask_pattern_is_secret_name(key));
	}
}

/* The next of the job's strings, masked and printable. */
static char *
take_string(struct job *job)
{
	size_t len = strlen((const char *)job->text.data);
	const unsigned char *marks = job->marks.data;
	struct buf out = { 0 };
	char *s;

	for (size_t i = 0; i < MIN(len, MASK_SHOWN_MAX); i++)
		if (!marks[i])
			buf_add(&out, job->text.data + i, 1);
		else if (i == 0 || !marks[i - 1])
			buf_add_text(&out, MASK);
	s = printable(out.data, out.len, 4 * out.len);
	buf_free(&out);
	buf_drop(&job->text, len + 1);
	buf_drop(&job->marks, len + 1);
	return (s);
}

/* A copy of value, with the job's strings in the order of flatten(). */
static json_t *
rebuild(struct job *job, json_t *value) /* NOLINT */
{
	json_t *copy, *item;
	const char *key;
	char *s;
	size_t i;

	if (json_is_string(value)) {
		copy = json_string(s = take_string(job));
		free(s);
	} else if (json_is_array(value)) {
		copy = json_array();
		json_array_foreach(value, i, item)
			json_array_append_new(copy, rebuild(job, item));
	} else if (json_is_object(value)) {
		copy = json_object();
		json_object_foreach(value, key, item) {
			s = take_string(job);
			json_object_set_new(copy, s, rebuild(job, item));
			free(s);
		}
	} else
		copy = json_incref(value);
	return (copy);
}

static void
finish(struct job *job)
{
	STAILQ_REMOVE_HEAD(&jobs, entry);
	job->fn(job->arg, rebuild(job, job->value));
	json_decref(job->value);
	buf_free(&job->text);
	buf_free(&job->marks);
	free(job);
}

static int
may_hold_secret(const struct job *job)
{
	const char *text = (const char *)job->text.data;

	if (config == NULL || config->egress->ncredentials == 0)
		return (0);
	for (size_t at = 0; at < job->text.len; at += strlen(text + at) + 1)
		if (strlen(text + at) >= SECRET_MIN)
			return (1);
	return (0);
}

/* Without a search, each string that could hold a secret is hidden whole. */
static void
hide_unsearched(struct job *job)
{
	size_t len;

	for (size_t at = 0; at < job->text.len; at += len + 1)
		if ((len = strlen((char *)job->text.data + at)) >= SECRET_MIN)
			memset(job->marks.data + at, 1, len);
}

static void
advance(void)
{
	struct job *job;

	while (!is_asking && (job = STAILQ_FIRST(&jobs)) != NULL) {
		if (!may_hold_secret(job))
			finish(job);
		else if (peers.keyd == NULL || is_keyd_lost ||
		    job->text.len > SEARCH_MAX) {
			hide_unsearched(job);
			finish(job);
		} else {
			peer_send(peers.keyd, KEYD_SEARCH, 0, -1,
			    job->text.data, job->text.len);
			is_asking = 1;
		}
	}
}

void
mask_json(json_t *value, mask_fn *fn, void *arg)
{
	struct job *job = xcalloc(1, sizeof(*job));

	/* Parts of value may be shared, and change while the job waits. */
	job->value = json_deep_copy(value);
	json_decref(value);
	job->fn = fn;
	job->arg = arg;
	flatten(job, job->value, 0);
	STAILQ_INSERT_TAIL(&jobs, job, entry);
	advance();
}

int
mask_found(void *arg UNUSED, struct msg *msg)
{
	struct job *job = STAILQ_FIRST(&jobs);
	const unsigned char *marks = msg->data;

	if (!is_asking || msg->len != job->marks.len)
		return (-1);
	for (size_t i = 0; i < msg->len; i++)
		job->marks.data[i] |= marks[i];
	is_asking = 0;
	finish(job);
	advance();
	return (0);
}

void
mask_abandon(void)
{
	is_keyd_lost = 1;
	is_asking = 0;
	advance();
}
