/* Single objects, and listings.  What is read is unsealed before it is used. */

#include <bsd/string.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/util.h"
#include "bucket.h"
#include "trouble.h"

#define LISTING_MAX	(4 * MIB)
#define EMPTY_PAGES_MAX 10000

void
bucket_aim(
    struct s3_call *c, enum s3_verb verb, const char *folder, const char *name)
{
	*c = (struct s3_call){ verb };
	snprintf(c->name, sizeof(c->name), "%s%s", folder, name);
}

void
bucket_aim_id(struct s3_call *c, enum s3_verb verb, const char *folder,
    const struct hash *id)
{
	char name[sizeof(CHUNK_SHAPE)];

	for (size_t i = 0; i < HASH_SIZE; i++)
		snprintf(name + 2 * i, 3, "%02x", id->bytes[i]);
	bucket_aim(c, verb, folder, name);
}

static int
lend(void *arg, size_t i UNUSED, struct s3_call *call)
{
	struct s3_call *own = arg;

	*call = *own;
	own->body = (struct buf){ 0 };
	return (1);
}

static int
take_back(void *arg, size_t i, struct s3_call *call)
{
	lend(call, i, arg);
	return (0);
}

int
bucket_ask(struct s3_call *c)
{
	return (s3_batch(1, lend, take_back, c));
}

int
bucket_do(struct s3_call *c)
{
	int rv = bucket_ask(c);

	buf_free(&c->body);
	return (rv);
}

int
bucket_put(const char *folder, const char *name, const struct buf *plain)
{
	struct s3_call c;

	bucket_aim(&c, S3_PUT, folder, name);
	seal_packed(&c.body, c.name, plain->data, plain->len);
	return (bucket_do(&c));
}

int
bucket_delete(const char *folder, const char *name)
{
	struct s3_call c;

	bucket_aim(&c, S3_DELETE, folder, name);
	return (bucket_do(&c));
}

int
bucket_lacks(const char *folder, const char *name)
{
	struct s3_call c;

	bucket_aim(&c, S3_GET, folder, name);
	c.max = c.partial = c.tolerant = 1;
	return (bucket_do(&c) == -1 ? -1 : c.absent);
}

static int
get(struct s3_call *c)
{
	c->tolerant = 1;
	if (bucket_ask(c) == -1)
		return (-1);
	if (c->absent)
		trouble("%s is missing from the store", c->name);
	return (!c->absent && !c->broken);
}

/* The answer to a HEAD would not say what is missing. */
int
bucket_has(const char *folder, const char *name)
{
	struct s3_call c;
	int rv;

	bucket_aim(&c, S3_GET, folder, name);
	c.max = c.partial = 1;
	rv = get(&c);
	buf_free(&c.body);
	return (rv);
}

int
bucket_manifest(const char *id, struct manifest *m)
{
	struct buf plain = { 0 };
	struct s3_call c;
	int rv;

	*m = (struct manifest){ 0 };
	bucket_aim(&c, S3_GET, SNAPSHOTS, id);
	c.max = MANIFEST_MAX;
	if ((rv = get(&c)) == 1 &&
	    unseal_packed(
		&plain, c.name, c.body.data, c.body.len, MANIFEST_MAX) == -1)
		rv = 0;
	if (rv == 1 && manifest_parse(m, plain.data, plain.len) == -1) {
		trouble("%s in the store is invalid", c.name);
		rv = 0;
	}
	buf_free(&c.body);
	buf_free(&plain);
	return (rv);
}

int
bucket_stored(const char *id, struct manifest *m)
{
	int rv = bucket_manifest(id, m);

	return (rv == 1 ? bucket_has(CLAIMS, m->head.claim) : rv);
}

/*
 * A store that meets only deleted objects may end a page with no key.  Then
 * only a new token leads on.
 */
static int
leads_on(struct walk *w)
{
	const struct listing *page = &w->page;

	w->empty_pages = page->n > 0 ? 0 : w->empty_pages + 1;
	return (page->n > 0 || !page->truncated ||
	    (page->token[0] != '\0' && strcmp(page->token, w->token) != 0 &&
		w->empty_pages <= EMPTY_PAGES_MAX));
}

/* Each page must lead on from the last, within the folder. */
static int
accept_page(struct walk *w)
{
	char *lead = xasprintf("%s%s", s3_prefix(), w->folder);
	size_t len = strlen(lead), skip = strlen(s3_prefix()), kept = 0;
	struct listing *page = &w->page;
	int ok = leads_on(w);
	char *key;

	for (size_t i = 0; i < page->n; i++) {
		key = page->v[i].key;
		if ((ok = ok && strncmp(key, lead, len) == 0 &&
			    strcmp(key + skip, w->after) > 0))
			strlcpy(w->after, key + skip, sizeof(w->after));
		if (ok && has_shape(key + len, w->shape)) {
			memmove(key, key + len, strlen(key + len) + 1);
			page->v[kept++] = page->v[i];
		} else
			free(key);
	}
	page->n = kept;
	w->ended = !page->truncated;
	strlcpy(w->token, page->token, sizeof(w->token));
	free(lead);
	return (ok ? 0 : -1);
}

int
walk_next(struct walk *w)
{
	struct s3_call c;
	int rv = 1;

	listing_free(&w->page);
	if (w->ended)
		return (0);
	bucket_aim(&c, S3_LIST, w->folder, "");
	if (w->token[0] != '\0')
		c.token = w->token;
	else if (w->after[0] != '\0')
		c.after = w->after;
	c.max = LISTING_MAX;
	if (bucket_ask(&c) == -1)
		return (-1);
	w->date = c.date;
	if (listing_parse(&w->page, &c.body) == -1 || accept_page(w) == -1) {
		listing_free(&w->page);
		rv = trouble("the store's listing of %s is incomplete or out "
			     "of order",
		    w->folder);
	}
	buf_free(&c.body);
	return (rv);
}

void
walk_return(struct walk *w, const char *name)
{
	snprintf(w->after, sizeof(w->after), "%s%s", w->folder, name);
	w->token[0] = '\0';
	w->ended = 0;
}
