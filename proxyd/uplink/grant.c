/* This sandbox's policy and secrets, as keyd sends them.  keyd is trusted. */

#include <sys/mman.h>

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "grant.h"
#include "headers.h"

struct grant *grant;
struct scrub *scrub;

static struct attr
first(const struct attrs *list, uint32_t key)
{
	struct attr a = { 0 };

	if (!attrs_next(list, key, &a))
		a.value = "";
	return (a);
}

/* Every uplink maps the same pages, and touches few of them. */
static void
read_common(struct grant *g, int fd)
{
	char error[CONFIG_ERROR_SIZE];
	struct attr text;
	void *map;
	off_t len;

	if ((len = lseek(fd, 0, SEEK_END)) == -1 ||
	    (map = mmap(NULL, len, PROT_READ, MAP_PRIVATE, fd, 0)) ==
		MAP_FAILED)
		fatal("cannot map the configuration");
	if (attrs_parse(&g->common, map, len) == -1)
		fatalx("keyd sent a malformed configuration");
	text = first(&g->common, COMMON_CONFIG);
	if ((g->config = config_parse(
		 "spaced.yaml", text.value, text.len, error)) == NULL)
		fatalx("%s", error);
	g->egress = g->config->egress;
}

static void
read_groups(struct grant *g, const struct attrs *list)
{
	char **names = xcalloc(attrs_count(list, GRANT_GROUP), sizeof(*names));
	size_t n = 0;

	ATTR_FOREACH(a, list, GRANT_GROUP)
		names[n++] = (char *)a.value;
	g->policy = policy_new(g->egress, names, n);
	free(names);
}

static void
read_narrowing(struct grant *g, const struct attrs *list)
{
	struct attr a = first(list, GRANT_NARROWING);
	struct attr b = first(list, GRANT_VALUES);
	struct attrs narrowing, values;

	if (attrs_parse(&narrowing, a.value, a.len) == -1 ||
	    attrs_parse(&values, b.value, b.len) == -1)
		fatalx("keyd sent a malformed narrowing");
	policy_narrow(g->policy, &narrowing);
	headers_load(&narrowing, &values);
}

static void
read_addresses(struct grant *g, const struct attrs *list)
{
	struct attr a = first(list, GRANT_ADDRESSES);
	const struct address *addresses = a.value;

	g->own.n = a.len / sizeof(*addresses);
	g->own.v = xcalloc(g->own.n, sizeof(*g->own.v));
	for (size_t i = 0; i < g->own.n; i++)
		g->own.v[i] = (struct network){ addresses[i], 128 };
}

static void
read_secrets(struct grant *g, const struct attrs *list)
{
	const struct credential *c = NULL;
	struct secret *s;

	g->secrets = xcalloc(g->egress->ncredentials, sizeof(*g->secrets));
	ATTR_FOREACH(a, list, 0) {
		if (a.key == GRANT_CREDENTIAL)
			c = egress_credential(g->egress, a.value);
		if (c == NULL)
			continue;
		s = &g->secrets[c - g->egress->credentials];
		if (a.key == GRANT_CLIENT_CERT)
			buf_add(&s->client_cert, a.value, a.len);
		if (a.key == GRANT_KEY_ID && s->key_id == NULL)
			s->key_id = xstrdup(a.value);
		if (a.key == GRANT_SESSION_TOKEN && s->session_token == NULL)
			s->session_token = xasprintf(
			    "%.*s", (int)a.len, (const char *)a.value);
		if (a.key == GRANT_RECENT)
			scrub_add(scrub, c->name, a.value, a.len);
		if (a.key == GRANT_ORIGINAL)
			scrub_add_original(scrub, c->name, a.value, a.len);
		if (a.key != GRANT_SECRET || s->value != NULL)
			continue;
		s->value = memcpy(xcalloc(a.len + 1, 1), a.value, a.len);
		s->len = a.len;
		/* A client's key is never sent, so it cannot come back. */
		if (c->kind != CREDENTIAL_CLIENT_CERT)
			scrub_add(scrub, c->name, s->value, s->len);
	}
}

struct grant *
grant_new(const void *body, size_t len, int common_fd)
{
	struct attrs list;
	struct grant *g;

	if (attrs_parse(&list, body, len) == -1)
		return (NULL);
	if (scrub == NULL)
		scrub = scrub_new();
	g = xcalloc(1, sizeof(*g));
	g->claimed = attrs_number(&list, GRANT_CLAIMED, 0) != 0;
	read_common(g, common_fd);
	read_groups(g, &list);
	read_narrowing(g, &list);
	read_addresses(g, &list);
	read_secrets(g, &list);
	return (g);
}

void
grant_free(struct grant *g)
{
	char *token;

	if (g == NULL)
		return;
	for (size_t i = 0; i < g->egress->ncredentials; i++) {
		if (g->secrets[i].value != NULL)
			explicit_bzero(g->secrets[i].value, g->secrets[i].len);
		free(g->secrets[i].value);
		buf_free(&g->secrets[i].client_cert);
		free(g->secrets[i].key_id);
		if ((token = g->secrets[i].session_token) != NULL)
			explicit_bzero(token, strlen(token));
		free(token);
	}
	free(g->secrets);
	free(g->own.v);
	policy_free(g->policy);
	config_free(g->config);
	munmap((void *)g->common.data, g->common.len);
	free(g);
}

const struct secret *
grant_secret(const struct credential *c)
{
	const struct secret *s =
	    &grant->secrets[c - grant->egress->credentials];

	return (s->value != NULL ? s : NULL);
}

struct attr
grant_common(enum common_key key)
{
	return (first(&grant->common, key));
}
