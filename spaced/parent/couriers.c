/* Root: reading the store's keys from the administrator's files. */

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "ipc/attr.h"
#include "proto/courier.h"
#include "access.h"
#include "couriers.h"
#include "trust.h"

#define SNAPSHOT_KEY_MIN 32
#define STORE_KEY_MAX	 (16 * KIB)
#define SNAPSHOT_KEY_MAX 1024
#define ROOTS_MAX	 (4 * MIB)

static void
trim(struct buf *text, size_t least)
{
	while (text->len > least && isspace(text->data[text->len - 1]))
		text->len--;
}

static int
is_word(const char *text)
{
	while (isgraph((unsigned char)*text))
		text++;
	return (*text == '\0');
}

/* Returns -1 unless it is ID:SECRET, and perhaps a line with a token. */
static int
add_store_key(struct buf *body, struct buf *text)
{
	char *token = (char *)text->data;
	const char *key, *colon;

	token[text->len] = '\0';
	if (strlen(token) != text->len)
		return (-1);
	key = strsep(&token, "\n");
	if ((colon = strchr(key, ':')) == NULL || colon == key ||
	    colon[1] == '\0' || !is_word(key) ||
	    (token != NULL && !is_word(token)))
		return (-1);
	buf_reserve(body, 2 * STORE_KEY_MAX);
	attr_add_string(body, SETUP_STORE_KEY, key);
	if (token != NULL)
		attr_add_string(body, SETUP_TOKEN, token);
	return (0);
}

static int
read_store_key(struct buf *body, const char *path, char *error)
{
	static const char what[] = "cluster: store: key_file";
	struct buf text = { 0 };
	int rv = access_read_file(what, path, STORE_KEY_MAX, &text, error);

	trim(&text, 0);
	if (rv == 0 && (rv = add_store_key(body, &text)) == -1)
		snprintf(error, CONFIG_ERROR_SIZE,
		    "%s: %s: expected a line ACCESS_KEY_ID:SECRET_KEY, and "
		    "perhaps a second with a session token",
		    what, path);
	buf_wipe(&text);
	return (rv);
}

static int
read_snapshot_key(struct buf *body, const char *path, char *error)
{
	static const char what[] = "cluster: snapshot_key_file";
	struct buf text = { 0 };
	int rv = access_read_file(what, path, SNAPSHOT_KEY_MAX, &text, error);

	trim(&text, SNAPSHOT_KEY_MIN);
	if (rv == 0 && text.len < SNAPSHOT_KEY_MIN) {
		snprintf(error, CONFIG_ERROR_SIZE,
		    "%s: %s: a key has at least %d bytes; make one with: "
		    "openssl rand -hex 32",
		    what, path, SNAPSHOT_KEY_MIN);
		rv = -1;
	}
	if (rv == 0)
		attr_add(body, SETUP_SNAPSHOT_KEY, text.data, text.len);
	buf_wipe(&text);
	return (rv);
}

static int
read_roots(struct buf *body, const struct cluster_config *c, char *error)
{
	const char *path = c->store_ca_file;
	struct buf text = { 0 };
	int rv;

	if (strncmp(c->store_url, "https:", 6) != 0 ||
	    (path == NULL && (path = trust_system_roots()) == NULL))
		return (0);
	if ((rv = access_read_file("cluster: store: ca_file", path, ROOTS_MAX,
		 &text, error)) == 0)
		attr_add(body, SETUP_ROOTS, text.data, text.len);
	buf_free(&text);
	return (rv);
}

int
couriers_read(struct courier_setup *s, const struct cluster_config *c,
    char error[CONFIG_ERROR_SIZE])
{
	if (c->store_url == NULL)
		return (0);
	attr_add_string(&s->whole, SETUP_URL, c->store_url);
	attr_add_string(&s->whole, SETUP_REGION, c->store_region);
	if (c->store_is_virtual)
		attr_add_number(&s->whole, SETUP_VIRTUAL, 1);
	if (read_roots(&s->whole, c, error) == -1 ||
	    read_store_key(&s->key, c->store_key_file, error) == -1)
		return (-1);

	/* So that no copy of a key is left behind as the body grows. */
	buf_reserve(&s->whole, s->key.len + 2 * SNAPSHOT_KEY_MAX);
	buf_add(&s->whole, s->key.data, s->key.len);
	return (read_snapshot_key(&s->whole, c->snapshot_key_file, error));
}

static struct attr
snapshot_key(const struct courier_setup *s)
{
	struct attrs list = { s->whole.data, s->whole.len };
	struct attr key = { 0 };

	if (list.len > 0)
		attrs_next(&list, SETUP_SNAPSHOT_KEY, &key);
	return (key);
}

int
couriers_share_snapshot_key(
    const struct courier_setup *a, const struct courier_setup *b)
{
	struct attr x = snapshot_key(a), y = snapshot_key(b);

	return (x.len == y.len &&
	    (x.len == 0 || memcmp(x.value, y.value, x.len) == 0));
}

void
couriers_free(struct courier_setup *s)
{
	buf_wipe(&s->whole);
	buf_wipe(&s->key);
}
