/*
 * spaced.yaml: credentials.  Runs wherever config.c does, and sees no secret.
 */

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "base/util.h"
#include "policy/egress_read.h"

#define TEXT_LEN_MAX 4096
#define TTL_MAX	     ((uint64_t)365 * 24 * 60 * 60 * 1000)

/* A copy of the line of text under key, or NULL. */
static char *
read_line(struct ydoc *doc, const struct ynode *map, const char *key)
{
	const struct ynode *node = ynode_get(map, key);
	const char *s = ydoc_string(doc, node, NULL);

	if (s == NULL)
		return (NULL);
	if (strlen(s) > TEXT_LEN_MAX || !text_is_printable(s))
		ydoc_fail(doc, node,
		    "expected one line of printable text, of up to %d bytes",
		    TEXT_LEN_MAX);
	return (xstrdup(s));
}

static char *
read_variable(struct ydoc *doc, const struct ynode *map, const char *key)
{
	char *name = read_line(doc, map, key), *p = name;

	if (name == NULL)
		return (NULL);
	while (isalnum((unsigned char)*p) || *p == '_')
		p++;
	if (p == name || *p != '\0' || isdigit((unsigned char)name[0]))
		ydoc_fail(doc, ynode_get(map, key),
		    "expected a variable's name, such as API_TOKEN");
	return (name);
}

static void
read_command(struct ydoc *doc, const struct ynode *node, struct credential *c)
{
	const struct ynode *command = ynode_get(node, "command"), *items;
	size_t n = ydoc_list(doc, command, EGRESS_LIST_MAX, &items);

	c->user = read_line(doc, node, "user");
	c->ttl = ydoc_duration(doc, ynode_get(node, "ttl"), 1000, TTL_MAX, 0);
	if (n == 0) {
		if (c->user != NULL || (c->ttl != 0 && c->token == NULL))
			ydoc_fail(doc, node, "user and ttl go with a command");
		return;
	}
	if (c->user == NULL)
		c->user = xstrdup("nobody");
	c->command.v = xcalloc(n + 1, sizeof(*c->command.v));
	for (; c->command.n < n; c->command.n++)
		c->command.v[c->command.n] = xstrdup(
		    ydoc_string(doc, &items[c->command.n], ""));
	if (c->command.v[0][0] == '\0' ||
	    (command->kind == YNODE_SCALAR && strchr(command->text, ' ')))
		ydoc_fail(doc, command,
		    "no shell is used: list the words, as in "
		    "[/usr/bin/vault, read, token]");
}

static void
read_header(struct ydoc *doc, const struct ynode *node, struct credential *c)
{
	const char *mark;

	c->value = read_line(doc, node, "value");
	if (ynode_get(node, "header") == NULL) {
		if (c->value != NULL)
			ydoc_fail(
			    doc, node, "name the header that value is for");
		return;
	}
	c->header = egress_read_header(doc, ynode_get(node, "header"));
	if (c->value == NULL)
		c->value = xstrdup(SECRET_MARK);
	if ((mark = strstr(c->value, SECRET_MARK)) == NULL ||
	    strstr(mark + 1, SECRET_MARK) != NULL)
		ydoc_fail(doc, ynode_get(node, "value"),
		    "write " SECRET_MARK " once, where the secret goes, as in "
		    "\"Bearer " SECRET_MARK "\"");
}

/* A token goes in a header, and by default as a bearer's. */
static void
settle_token_use(
    struct ydoc *doc, const struct ynode *node, struct credential *c)
{
	if (c->kind != CREDENTIAL_PLAIN && c->header == NULL)
		ydoc_fail(doc, node,
		    "a token goes with header, basic_user or env_name");
	if (c->header != NULL || c->env_name != NULL || c->value != NULL)
		return;
	c->kind = CREDENTIAL_HEADER;
	c->header = xstrdup("Authorization");
	c->value = xstrdup("Bearer " SECRET_MARK);
}

static void
read_use(struct ydoc *doc, const struct ynode *node, struct credential *c)
{
	static const char *const booleans[] = { "false", "true", NULL };
	const struct ynode *aws = ynode_get(node, "aws");

	read_header(doc, node, c);
	c->basic_user = read_line(doc, node, "basic_user");
	c->client_cert = config_file(doc, ynode_get(node, "client_cert"), NULL);
	c->postgres_user = read_line(doc, node, "postgres_user");
	c->keep_guest = ydoc_choice(
	    doc, ynode_get(node, "keep_guest"), booleans);

	if ((c->header != NULL) + (c->basic_user != NULL) + (aws != NULL) +
		(c->client_cert != NULL || c->postgres_user != NULL) >
	    1) {
		ydoc_fail(doc, node,
		    "give at most one of header, basic_user, aws, client_cert "
		    "and postgres_user; only the last two go together");
	} else if (aws != NULL) {
		c->kind = CREDENTIAL_AWS;
		egress_read_aws(doc, aws, &c->aws);
	} else if (c->header != NULL) {
		c->kind = CREDENTIAL_HEADER;
	} else if (c->basic_user != NULL) {
		c->kind = CREDENTIAL_BASIC;
		c->header = xstrdup("Authorization");
		if (strchr(c->basic_user, ':') != NULL)
			ydoc_fail(doc, ynode_get(node, "basic_user"),
			    "give the user's name alone, with no \":\"");
	} else if (c->client_cert != NULL) {
		c->kind = CREDENTIAL_CLIENT_CERT;
	} else if (c->postgres_user != NULL) {
		c->kind = CREDENTIAL_POSTGRES;
	}
	if (c->token != NULL)
		settle_token_use(doc, node, c);
	if (c->postgres_user != NULL && c->postgres_user[0] == '\0')
		ydoc_fail(doc, ynode_get(node, "postgres_user"),
		    "name the role to log in as");
	if (c->keep_guest && c->header == NULL)
		ydoc_fail(doc, ynode_get(node, "keep_guest"),
		    "this goes with header or basic_user");
}

static void
read_credential(
    struct ydoc *doc, const struct ynode *node, struct credential *c)
{
	static const char *const keys[] = { "file", "env", "command", "user",
		"ttl", "env_name", "header", "value", "basic_user",
		"client_cert", "postgres_user", "keep_guest", "aws", "oauth",
		"github_app", NULL };

	c->name = config_name(doc, node, node->key);
	c->line = node->line;
	placeholder_make(c->placeholder, c->name);

	/* What was written instead is not quoted: it may be the secret. */
	if (node->kind == YNODE_SCALAR)
		ydoc_fail(doc, node,
		    "a secret does not belong here; write {file: PATH}");
	ydoc_keys(doc, node, keys);
	c->file = config_file(doc, ynode_get(node, "file"), NULL);
	c->env = read_variable(doc, node, "env");
	c->token = egress_read_token(doc, node);
	read_command(doc, node, c);
	if ((c->file != NULL) + (c->env != NULL) + (c->command.n > 0) != 1)
		ydoc_fail(doc, node,
		    "say where the secret is with one of file, env and "
		    "command");
	c->env_name = read_variable(doc, node, "env_name");
	read_use(doc, node, c);
}

void
egress_read_credentials(
    struct ydoc *doc, const struct ynode *node, struct egress *egress)
{
	egress->ncredentials = ydoc_map(doc, node, EGRESS_LIST_MAX);
	egress->credentials = xcalloc(
	    egress->ncredentials, sizeof(*egress->credentials));
	for (size_t i = 0; i < egress->ncredentials; i++)
		read_credential(doc, &node->items[i], &egress->credentials[i]);
}

void
egress_free_credentials(struct egress *egress)
{
	struct credential *c;

	for (size_t i = 0; i < egress->ncredentials; i++) {
		c = &egress->credentials[i];
		free(c->name);
		free(c->file);
		free(c->env);
		strings_free(&c->command);
		free(c->user);
		free(c->env_name);
		free(c->header);
		free(c->value);
		free(c->basic_user);
		free(c->client_cert);
		free(c->postgres_user);
		egress_free_aws(&c->aws);
		egress_free_token(c->token);
	}
	free(egress->credentials);
}
