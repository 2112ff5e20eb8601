/* The store that the couriers' unit tests run on. */

#include <bsd/string.h>
#include <stdlib.h>

#include "../../../spaced/courier/bucket.h"
#include "../../../spaced/courier/trouble.h"
#include "../common.h"
#include "store.h"

struct object objects[256];
size_t nobjects, bytes_put, chunks_read, page_size;
time_t now;
int calls_left, calls_to_other, is_full;
void (*other_node)(void);
const char *unlisted[2];

const char *
s3_prefix(void)
{
	return ("");
}

size_t
seek(const char *name)
{
	size_t i = 0;

	while (i < nobjects && strcmp(objects[i].name, name) < 0)
		i++;
	return (i);
}

int
is_in(size_t i, const char *folder)
{
	return (i < nobjects &&
	    strncmp(objects[i].name, folder, strlen(folder)) == 0);
}

size_t
count(const char *folder)
{
	size_t first = seek(folder), i = first;

	while (is_in(i, folder))
		i++;
	return (i - first);
}

static int
is_unlisted(const char *name)
{
	for (size_t i = 0; i < nitems(unlisted); i++)
		if (unlisted[i] != NULL && strstr(name, unlisted[i]) != NULL)
			return (1);
	return (0);
}

static void
list(struct s3_call *c)
{
	const char *after = c->token != NULL ? c->token : c->after;
	size_t i = seek(after != NULL ? after : c->name);
	char date[32], *text;

	i += after != NULL && is_in(i, after);
	for (size_t n = 0; n < page_size && is_in(i, c->name); i++) {
		if (is_unlisted(objects[i].name))
			continue;
		n++;
		strftime(
		    date, sizeof(date), "%FT%TZ", gmtime(&objects[i].modified));
		text = xasprintf("<Contents><Key>%s</Key><LastModified>%s"
				 "</LastModified></Contents>",
		    objects[i].name, date);
		buf_add(&c->body, text, strlen(text));
		free(text);
	}
	text = xasprintf("<NextContinuationToken>%s</NextContinuationToken>"
			 "<IsTruncated>%s</IsTruncated></ListBucketResult>",
	    is_in(i, c->name) ? objects[i - 1].name : "",
	    is_in(i, c->name) ? "true" : "false");
	buf_add(&c->body, text, strlen(text));
	free(text);
}

static void
serve(struct s3_call *c)
{
	struct object *o = &objects[seek(c->name)];
	int found = o < objects + nobjects && strcmp(o->name, c->name) == 0;

	c->date = now;
	chunks_read += c->verb == S3_GET && found && is_in(o - objects, CHUNKS);
	c->absent = !found && (c->verb == S3_GET || c->verb == S3_DELETE);
	if (c->verb == S3_LIST)
		list(c);
	else if (c->verb == S3_GET && found)
		buf_add(&c->body, o->bytes.data,
		    c->partial && c->max < o->bytes.len ? c->max :
							  o->bytes.len);
	else if (found) {
		buf_free(&o->bytes);
		memmove(o, o + 1, (objects + --nobjects - o) * sizeof(*o));
	}
	if (c->verb != S3_PUT)
		return;
	assert_true(nobjects < nitems(objects));
	memmove(o + 1, o, (objects + nobjects++ - o) * sizeof(*o));
	*o = (struct object){ .bytes = c->body, now };
	strlcpy(o->name, c->name, sizeof(o->name));
	bytes_put += c->body.len;
	c->body = (struct buf){ 0 };
}

int
s3_batch(size_t n, s3_step_fn *first, s3_step_fn *then, void *arg)
{
	struct s3_call c;
	int rv = 0;

	for (size_t i = 0; i < n && rv != -1; i++) {
		c = (struct s3_call){ 0 };
		if ((rv = first(arg, i, &c)) == 1) {
			if (calls_to_other >= 0 && calls_to_other-- == 0)
				other_node();
			if (calls_left == 0)
				rv = trouble("down");
			else if (is_full && c.verb == S3_PUT)
				rv = trouble("full");
			else {
				calls_left -= calls_left > 0;
				serve(&c);
				rv = then != NULL ? then(arg, i, &c) : 0;
			}
		}
		buf_free(&c.body);
	}
	return (rv == -1 ? -1 : 0);
}
