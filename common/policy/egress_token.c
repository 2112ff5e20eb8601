/*
 * spaced.yaml: a credential's oauth or github_app, as the request that gets its
 * token.  Runs wherever config.c does, and sees no secret.
 */

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/util.h"
#include "http/http.h"
#include "http/query.h"
#include "policy/egress_read.h"
#include "policy/policy_path.h"

#define SCHEME	   "https://"
#define URL_MAX	   (PATTERN_LEN_MAX / 2)
#define BODY_MAX   (64 * KIB)
#define GITHUB_API "https://api.github.com"
#define GITHUB_NAME \
	"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._"

static const char *
need(struct ydoc *doc, const struct ynode *map, const char *key)
{
	const char *text = ydoc_string(doc, ynode_get(map, key), "");

	if (*text == '\0' || strlen(text) > URL_MAX)
		ydoc_fail(
		    doc, map, "give its %s, in up to %d bytes", key, URL_MAX);
	return (text);
}

/* Set the host, and that of the denial.  Returns the URL's path and query. */
static const char *
read_url(struct ydoc *doc, const struct ynode *node, const char *url,
    struct token_source *t)
{
	const char *authority = url + strnlen(url, strlen(SCHEME));
	size_t len = strcspn(authority, "/");
	struct rule *denial = &t->denial;
	uint16_t port = 443;

	/* The URL is not quoted, in case it holds a password. */
	if (strncasecmp(url, SCHEME, strlen(SCHEME)) != 0 ||
	    strlen(url) > URL_MAX ||
	    host_parse_authority(&t->host, &port, authority, len) == -1 ||
	    (authority[len] != '\0' && !http_is_target(authority + len))) {
		ydoc_fail(doc, node,
		    "expected a URL that begins with " SCHEME ", with no login "
		    "in it: a secret is sent only over TLS");
		return ("");
	}
	denial->ports = xcalloc(denial->nports = 1, sizeof(*denial->ports));
	denial->ports[0] = (struct port_range){ port, port };
	if (t->host.is_address) {
		denial->networks.v = xcalloc(
		    denial->networks.n = 1, sizeof(*denial->networks.v));
		denial->networks.v[0] = (struct network){ t->host.address,
			128 };
	} else
		denial->host = xstrdup(t->host.name);
	return (authority + len);
}

static void
add_parameter(struct buf *form, const char *name, const char *value)
{
	buf_add_text(form, "&");
	query_encode(form, name, strlen(name));
	buf_add_text(form, "=");
	query_encode(form, value, strlen(value));
}

static void
read_oauth(struct ydoc *doc, const struct ynode *node, struct token_source *t,
    struct buf *form)
{
	static const char *const keys[] = { "token_url", "client_id", "scope",
		"params", "client_auth", NULL };
	/* In the order of their enum. */
	static const char *const logins[] = { "auto", "basic", "form", NULL };
	const struct ynode *params = ynode_get(node, "params"), *items;
	const char *path, *word;
	size_t n;

	ydoc_keys(doc, node, keys);
	t->url = xstrdup(need(doc, node, "token_url"));
	t->client = xstrdup(need(doc, node, "client_id"));
	t->login = ydoc_choice(doc, ynode_get(node, "client_auth"), logins);
	path = read_url(doc, node, t->url, t);
	strings_add(&t->denial.paths,
	    *path == '\0' ? xstrdup("/") :
			    xasprintf("%.*s", (int)strcspn(path, "?"), path));

	buf_add_text(form, "grant_type=client_credentials");
	n = ydoc_list(doc, ynode_get(node, "scope"), EGRESS_LIST_MAX, &items);
	for (size_t i = 0; i < n && form->len <= BODY_MAX; i++) {
		word = ydoc_string(doc, &items[i], "");
		buf_add_text(form, i == 0 ? "&scope=" : "%20");
		query_encode(form, word, strlen(word));
	}
	n = ydoc_map(doc, params, EGRESS_LIST_MAX);
	for (size_t i = 0; i < n && form->len <= BODY_MAX; i++) {
		word = params->items[i].key;
		if (strcmp(word, "grant_type") == 0 ||
		    strncmp(word, "client_", strlen("client_")) == 0)
			ydoc_fail(doc, &params->items[i],
			    "the gateway sets this itself");
		add_parameter(
		    form, word, ydoc_string(doc, &params->items[i], ""));
	}
}

/* Add a name as a string of JSON, in which it needs no escape. */
static void
add_name(struct ydoc *doc, const struct ynode *node, const char *name,
    struct buf *json)
{
	if (*name == '\0' || name[strspn(name, GITHUB_NAME)] != '\0')
		ydoc_fail(doc, node,
		    "\"%.64s\" is not a name; give a repository's without its "
		    "owner",
		    name);
	buf_add_text(json, "\"");
	buf_add_text(json, name);
	buf_add_text(json, "\"");
}

/* Without either key, a token has all that the installation has. */
static void
read_narrowing(struct ydoc *doc, const struct ynode *node, struct buf *json)
{
	const struct ynode *repositories = ynode_get(node, "repositories");
	const struct ynode *permissions = ynode_get(node, "permissions");
	const struct ynode *items;
	size_t n = ydoc_words(doc, repositories, EGRESS_LIST_MAX, &items);
	size_t m = permissions == NULL ?
	    0 :
	    ydoc_map(doc, permissions, EGRESS_LIST_MAX);

	if ((repositories != NULL && n == 0) || (permissions != NULL && m == 0))
		ydoc_fail(doc, node,
		    "GitHub takes an empty list for all; name some, or leave "
		    "the key out");
	buf_add_text(json, "{");
	for (size_t i = 0; i < n && json->len <= BODY_MAX; i++) {
		buf_add_text(json, i == 0 ? "\"repositories\":[" : ",");
		add_name(doc, &items[i], ydoc_string(doc, &items[i], ""), json);
	}
	buf_add_text(json, n == 0 ? "" : m == 0 ? "]" : "],");
	for (size_t i = 0; i < m && json->len <= BODY_MAX; i++) {
		items = &permissions->items[i];
		buf_add_text(json, i == 0 ? "\"permissions\":{" : ",");
		add_name(doc, items, items->key, json);
		buf_add_text(json, ":");
		add_name(doc, items, ydoc_string(doc, items, ""), json);
	}
	buf_add_text(json, m > 0 ? "}}" : "}");
}

static void
read_github_app(struct ydoc *doc, const struct ynode *node,
    struct token_source *t, struct buf *json)
{
	static const char *const keys[] = { "api", "app_id", "installation",
		"repositories", "permissions", NULL };
	const char *api = ydoc_string(doc, ynode_get(node, "api"), GITHUB_API);
	const char *path = read_url(doc, node, api, t);
	int slash = *path != '\0' && path[strlen(path) - 1] == '/';

	ydoc_keys(doc, node, keys);
	t->login = TOKEN_LOGIN_GITHUB;
	t->client = xstrdup(need(doc, node, "app_id"));
	need(doc, node, "installation");
	t->url = xasprintf("%.*s/app/installations/%llu/access_tokens",
	    (int)strlen(api) - slash, api,
	    (unsigned long long)ydoc_number(
		doc, ynode_get(node, "installation"), 1, INT64_MAX, 1));
	read_narrowing(doc, node, json);

	/* The second would let one guest revoke the token of all. */
	strings_add(&t->denial.paths,
	    xasprintf("%.*s/app/installations/*/access_tokens",
		(int)strlen(path) - slash, path));
	strings_add(&t->denial.paths,
	    xasprintf(
		"%.*s/installation/token", (int)strlen(path) - slash, path));
}

struct token_source *
egress_read_token(struct ydoc *doc, const struct ynode *credential)
{
	const struct ynode *oauth = ynode_get(credential, "oauth");
	const struct ynode *app = ynode_get(credential, "github_app");
	struct token_source *t;
	struct buf body = { 0 };

	if (oauth == NULL && app == NULL)
		return (NULL);
	t = xcalloc(1, sizeof(*t));
	t->denial.name = xasprintf("token endpoint of %s", credential->key);
	t->denial.line = credential->line;
	t->denial.deny = 1;
	if (oauth != NULL && app != NULL)
		ydoc_fail(doc, app, "give one of oauth and github_app");
	if (oauth != NULL)
		read_oauth(doc, oauth, t, &body);
	else
		read_github_app(doc, app, t, &body);
	if (body.len > BODY_MAX)
		ydoc_fail(
		    doc, credential, "its request for a token is over 64K");
	t->body = xasprintf("%.*s", (int)body.len, (const char *)body.data);
	buf_free(&body);
	return (t);
}

void
egress_free_token(struct token_source *t)
{
	if (t == NULL)
		return;
	free(t->url);
	free(t->client);
	free(t->body);
	free(t->denial.name);
	free(t->denial.host);
	free(t->denial.networks.v);
	free(t->denial.ports);
	strings_free(&t->denial.paths);
	free(t);
}

int
token_sources_agree(const struct token_source *a, const struct token_source *b)
{
	return (a != NULL && b != NULL && strcmp(a->url, b->url) == 0 &&
	    strcmp(a->client, b->client) == 0 && strcmp(a->body, b->body) == 0);
}
