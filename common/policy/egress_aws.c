/* spaced.yaml: a credential's aws.  Runs wherever config.c does. */

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "policy/egress_read.h"

#define LOWER "abcdefghijklmnopqrstuvwxyz0123456789-._"

int
aws_is_word(const void *text, size_t len)
{
	for (size_t i = 0; i < len; i++)
		if (!isgraph(((const unsigned char *)text)[i]))
			return (0);
	return (len > 0);
}

int
aws_is_key_id(const void *text, size_t len)
{
	return (len <= AWS_KEY_ID_MAX && aws_is_word(text, len) &&
	    memchr(text, '/', len) == NULL && memchr(text, ',', len) == NULL);
}

static void
read_names(struct ydoc *doc, const struct ynode *map, const char *key,
    const char *example, struct strings *list)
{
	const struct ynode *items;
	size_t n = ydoc_words(
	    doc, ynode_get(map, key), EGRESS_LIST_MAX, &items);
	const char *name;

	if (n == 0)
		ydoc_fail(doc, map, "list the %s to sign for, as in %s: [%s]",
		    key, key, example);
	for (size_t i = 0; i < n; i++) {
		name = ydoc_string(doc, &items[i], "");
		if (*name == '\0' || name[strspn(name, LOWER "*")] != '\0')
			ydoc_fail(doc, &items[i],
			    "expected a name in lower case, such as %s, not "
			    "\"%.64s\"",
			    example, name);
		strings_add(list, xstrdup(name));
	}
}

static void
read_calls(struct ydoc *doc, const struct ynode *node, struct strings *list)
{
	const struct ynode *items;
	size_t n = ydoc_words(doc, node, EGRESS_LIST_MAX, &items), len;
	const char *call;

	for (size_t i = 0; i < n; i++) {
		call = ydoc_string(doc, &items[i], "");
		len = strspn(call, LOWER);
		if (len == 0 || call[len] != ':' ||
		    !egress_is_token(call + len + 1))
			ydoc_fail(doc, &items[i],
			    "expected a service and one call, such as "
			    "\"sts:AssumeRole\", not \"%.64s\"",
			    call);
		strings_add(list, xstrdup(call));
	}
}

static void
read_endpoints(struct ydoc *doc, const struct ynode *node, struct strings *list)
{
	const struct ynode *items;
	size_t n = ydoc_words(doc, node, EGRESS_LIST_MAX, &items);
	struct host host;
	const char *name;

	for (size_t i = 0; i < n; i++) {
		name = ydoc_string(doc, &items[i], "");
		if (host_parse(&host, name, strlen(name)) == -1)
			ydoc_fail(doc, &items[i],
			    "expected a store's host name, with no scheme, "
			    "port "
			    "or bucket, not \"%.64s\"",
			    name);
		else
			strings_add(list, xstrdup(host.name));
	}
}

void
egress_read_aws(struct ydoc *doc, const struct ynode *node, struct aws *aws)
{
	static const char *const keys[] = { "key_id", "services", "regions",
		"may_mint", "endpoints", NULL };
	const struct ynode *key_id = ynode_get(node, "key_id");

	ydoc_keys(doc, node, keys);
	if (key_id != NULL) {
		aws->key_id = xstrdup(ydoc_string(doc, key_id, ""));
		if (!aws_is_key_id(aws->key_id, strlen(aws->key_id)))
			ydoc_fail(doc, key_id,
			    "expected an access key's id, such as AKIAEXAMPLE");
	}
	read_names(doc, node, "services", "s3", &aws->services);
	read_names(doc, node, "regions", "eu-west-1", &aws->regions);
	read_calls(doc, ynode_get(node, "may_mint"), &aws->may_mint);
	read_endpoints(doc, ynode_get(node, "endpoints"), &aws->endpoints);
}

void
egress_free_aws(struct aws *aws)
{
	free(aws->key_id);
	strings_free(&aws->services);
	strings_free(&aws->regions);
	strings_free(&aws->may_mint);
	strings_free(&aws->endpoints);
}
