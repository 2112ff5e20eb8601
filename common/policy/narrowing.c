/* A client's own egress rules.  The text is that client's. */

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "http/http.h"
#include "policy/narrowing.h"

/* The pattern as host_matches() takes it, or NULL.  The caller frees it. */
static char *
pattern_parse(const char *text)
{
	size_t wild = strncmp(text, "*.", 2) == 0 ? 2 : 0;
	struct host host;

	if (strcmp(text, "*") == 0)
		return (xstrdup(text));
	if (host_parse(&host, text + wild, strlen(text + wild)) == -1 ||
	    host.is_address)
		return (NULL);
	return (xasprintf("%s%s", wild ? "*." : "", host.name));
}

int
narrowing_is_network(const char *text)
{
	return (network_parse(&(struct network){ 0 }, text) == 0);
}

int
narrowing_is_exception(const char *text)
{
	char *pattern = pattern_parse(text);
	int is_pattern = pattern != NULL;

	free(pattern);
	return (is_pattern || narrowing_is_network(text));
}

int
narrowing_is_header_name(const char *name)
{
	size_t len = strlen(name);
	struct buf fields = { 0 };
	struct field field = { 0 };

	fields_add(&fields, name, len, "", 0);
	fields_next(
	    &(struct fields){ (char *)fields.data, fields.len }, &field);
	buf_free(&fields);
	return (len <= HEADER_NAME_MAX && http_is_token(name, len) &&
	    (field.kind == FIELD_OTHER || field.kind == FIELD_COOKIE));
}

const char *
narrowing_header_for(const char *text, const struct host *host)
{
	size_t len = strlen(host->name);

	return (strncmp(text, host->name, len) == 0 && text[len] == ' ' ?
		text + len + 1 :
		NULL);
}

int
narrowing_is_header(const char *text)
{
	const char *name;
	struct host host;

	return (host_parse(&host, text, strcspn(text, " ")) == 0 &&
	    (name = narrowing_header_for(text, &host)) != NULL &&
	    narrowing_is_header_name(name));
}

int
narrowing_is_value(const char *text)
{
	size_t len = strlen(text);

	/* HTTP/2 takes a value with a blank at either end for malformed. */
	return (len <= HEADER_VALUE_MAX && http_is_value(text, len) &&
	    strspn(text, " \t") == 0 &&
	    (len == 0 || strchr(" \t", text[len - 1]) == NULL));
}

static void
read_header_hosts(struct narrowing *n, const struct attrs *list)
{
	struct host host;

	n->header_hosts = xcalloc(
	    attrs_count(list, A_HEADER), sizeof(*n->header_hosts));
	ATTR_FOREACH(a, list, A_HEADER)
		if (host_parse(&host, a.value, strcspn(a.value, " ")) == 0 &&
		    !narrowing_has_headers(n, &host))
			n->header_hosts[n->nheader_hosts++] = xstrdup(
			    host.name);
}

void
narrowing_read(struct narrowing *n, const struct attrs *list)
{
	size_t exceptions = attrs_count(list, A_ALLOW_OUT);
	struct network network;

	*n = (struct narrowing){ 0 };
	n->no_writes = attrs_number(list, A_NO_WRITES, 0) != 0;
	n->names = xcalloc(exceptions, sizeof(*n->names));
	n->allowed.v = xcalloc(exceptions, sizeof(network));
	n->denied.v = xcalloc(attrs_count(list, A_DENY_OUT), sizeof(network));
	ATTR_FOREACH(a, list, A_ALLOW_OUT) {
		if (network_parse(&network, a.value) == 0)
			n->allowed.v[n->allowed.n++] = network;
		else if ((n->names[n->nnames] = pattern_parse(a.value)) != NULL)
			n->nnames++;
	}
	ATTR_FOREACH(a, list, A_DENY_OUT) {
		if (network_parse(&network, a.value) == -1 ||
		    (network.bits == 96 && address_is_v4(&network.base)))
			n->denies_all = 1;
		else
			n->denied.v[n->denied.n++] = network;
	}
	read_header_hosts(n, list);
}

void
narrowing_clear(struct narrowing *n)
{
	for (size_t i = 0; i < n->nnames; i++)
		free(n->names[i]);
	free(n->names);
	for (size_t i = 0; i < n->nheader_hosts; i++)
		free(n->header_hosts[i]);
	free(n->header_hosts);
	free(n->allowed.v);
	free(n->denied.v);
	*n = (struct narrowing){ 0 };
}

int
narrowing_allows(const struct narrowing *n, const struct address *address)
{
	struct address inner = address_unwrap(address);

	return (networks_contain(&n->allowed, address) ||
	    (!n->denies_all && !networks_contain(&n->denied, address) &&
		!networks_contain(&n->denied, &inner)));
}

enum reach
narrowing_reach(const struct narrowing *n, const struct host *host)
{
	if (!n->denies_all && n->denied.n == 0)
		return (REACH_ALL);
	if (host->is_address)
		return (narrowing_allows(n, &host->address) ? REACH_ALL :
							      REACH_NONE);
	for (size_t i = 0; i < n->nnames; i++)
		if (host_matches(n->names[i], host->name))
			return (REACH_ALL);
	return (
	    n->denies_all && n->allowed.n == 0 ? REACH_NONE : REACH_BY_ADDRESS);
}

int
narrowing_has_headers(const struct narrowing *n, const struct host *host)
{
	for (size_t i = 0; i < n->nheader_hosts; i++)
		if (strcmp(n->header_hosts[i], host->name) == 0)
			return (1);
	return (0);
}
