/*
 * spaced.yaml: upstream, ca, and lists of groups.  Runs wherever config.c does.
 */

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/util.h"
#include "policy/egress_read.h"
#include "proto/net.h"

#define DNS_POOL "198.18.0.0/15"
#define HOUR	 ((uint64_t)60 * 60 * 1000)

int
egress_is_token(const char *s)
{
	const char *p = s;

	while (isalnum((unsigned char)*p) ||
	    (*p != '\0' && strchr("!#$%&'+-.^_`|~", *p) != NULL))
		p++;
	return (p > s && *p == '\0');
}

char *
egress_read_header(struct ydoc *doc, const struct ynode *node)
{
	static const char *const framing[] = { "Connection", "Content-Encoding",
		"Content-Length", "Expect", "Host", "Keep-Alive", "TE",
		"Trailer", "Transfer-Encoding", "Upgrade" };
	const char *name = ydoc_string(doc, node, "");

	if (!egress_is_token(name))
		ydoc_fail(doc, node, "\"%.64s\" is not a header's name", name);
	for (size_t i = 0; i < nitems(framing); i++)
		if (strcasecmp(name, framing[i]) == 0)
			ydoc_fail(doc, node,
			    "%s is part of HTTP's framing; pick another header",
			    framing[i]);
	return (xstrdup(name));
}

static void
networks_add(struct networks *list, const struct network *network)
{
	list->v = xreallocarray(list->v, list->n + 1, sizeof(*list->v));
	list->v[list->n++] = *network;
}

static void
read_network(struct ydoc *doc, const struct ynode *node, struct networks *list)
{
	const char *s = ydoc_string(doc, node, "");
	struct network network;

	if (network_parse(&network, s) == 0)
		networks_add(list, &network);
	else
		ydoc_fail(doc, node,
		    "expected a network such as 192.0.2.0/24, with no bits set "
		    "past its prefix, not \"%.64s\"",
		    s);
}

void
egress_read_networks(
    struct ydoc *doc, const struct ynode *node, struct networks *list)
{
	const struct ynode *items;
	size_t n = ydoc_list(doc, node, EGRESS_LIST_MAX, &items);

	for (size_t i = 0; i < n; i++)
		read_network(doc, &items[i], list);
}

static const char *
host_advice(const char *s)
{
	for (const char *p = s; *p != '\0'; p++)
		if ((unsigned char)*p >= 0x80)
			return ("write an international name in its xn-- form");
	if (strpbrk(s, ":/") != NULL)
		return ("leave out any scheme, port, path or prefix length");
	if (strchr(s, '*') != NULL || s[0] == '.')
		return ("a wildcard is \"*.example.org\" or \"*\"");
	return ("expected a name such as api.example.com");
}

char *
egress_read_host(
    struct ydoc *doc, const struct ynode *node, struct networks *addresses)
{
	const char *s = ydoc_string(doc, node, "");
	int skip = strncmp(s, "*.", 2) == 0 ? 2 : 0;
	struct host host;

	if (strcmp(s, "*") == 0)
		return (xstrdup(s));
	if (host_parse(&host, s + skip, strlen(s + skip)) == -1 ||
	    (host.is_address && skip > 0))
		ydoc_fail(doc, node, "\"%.64s\" is not a host; %s", s,
		    host_advice(s));
	else if (host.is_address)
		networks_add(addresses, &(struct network){ host.address, 128 });
	else
		return (xasprintf("%.*s%s", skip, s, host.name));
	return (NULL);
}

static void
read_fixed_host(struct ydoc *doc, const struct ynode *node, struct egress *e)
{
	const struct ynode *items;
	size_t n = ydoc_list(doc, node, EGRESS_LIST_MAX, &items);
	struct fixed_host *fixed;
	struct host host;
	const char *s;

	if (host_parse(&host, node->key, strlen(node->key)) == -1 ||
	    host.is_address) {
		ydoc_fail(
		    doc, node, "expected one host's name, and no wildcard");
		return;
	}
	if (n == 0)
		ydoc_fail(doc, node, "give the address of this host");
	e->upstream.hosts = xreallocarray(e->upstream.hosts,
	    e->upstream.nhosts + n, sizeof(*e->upstream.hosts));
	for (size_t i = 0; i < n; i++) {
		fixed = &e->upstream.hosts[e->upstream.nhosts++];
		fixed->name = xstrdup(host.name);
		s = ydoc_string(doc, &items[i], "");
		if (address_parse(&fixed->address, s) == -1)
			ydoc_fail(doc, &items[i],
			    "expected an IP address, not \"%.64s\"", s);
	}
}

static void
read_proxy_url(
    struct ydoc *doc, const struct ynode *node, struct parent_proxy *proxy)
{
	const char *url = ydoc_string(doc, node, "");
	const char *authority = strstr(url, "://");
	size_t len;

	proxy->tls = strncasecmp(url, "https://", strlen("https://")) == 0;
	proxy->port = proxy->tls ? 443 : 80;

	/* The URL is not quoted, in case it holds a password. */
	if (strchr(url, '@') != NULL) {
		ydoc_fail(doc, node,
		    "a login does not belong in the URL; give the proxy a "
		    "credential with basic_user");
		return;
	}
	if (proxy->tls || strncasecmp(url, "http://", strlen("http://")) == 0) {
		authority += strlen("://");
		len = strcspn(authority, "/");
		if (strlen(authority + len) <= 1 &&
		    host_parse_authority(
			&proxy->host, &proxy->port, authority, len) == 0)
			return;
	}
	ydoc_fail(
	    doc, node, "expected a URL such as http://proxy.example.org:3128");
}

static void
read_proxy(struct ydoc *doc, const struct ynode *node, struct egress *egress)
{
	static const char *const keys[] = { "url", "credential", "except",
		NULL };
	const struct ynode *url = ynode_get(node, "url"), *items;
	const struct ynode *login = ynode_get(node, "credential");
	struct parent_proxy *proxy = xcalloc(1, sizeof(*proxy));
	char *name;
	size_t n;

	egress->upstream.proxy = proxy;
	ydoc_keys(doc, node, keys);
	if (url == NULL)
		ydoc_fail(doc, node, "give the proxy's url");
	read_proxy_url(doc, url, proxy);
	proxy->credential = egress_read_reference(doc, login, egress);
	if (proxy->credential != NULL && proxy->credential->header == NULL)
		ydoc_fail(doc, login,
		    "a proxy's credential needs basic_user, or header and "
		    "value");
	if (proxy->credential != NULL && proxy->credential->token != NULL)
		ydoc_fail(doc, login,
		    "tokens are fetched through the proxy, so its own "
		    "credential "
		    "cannot be one");
	n = ydoc_list(doc, ynode_get(node, "except"), EGRESS_LIST_MAX, &items);
	for (size_t i = 0; i < n; i++)
		if (strchr(items[i].text, '/') != NULL)
			read_network(doc, &items[i], &proxy->except_networks);
		else if ((name = egress_read_host(
			      doc, &items[i], &proxy->except_networks)) != NULL)
			strings_add(&proxy->except, name);
}

static void
read_dns_pool(struct ydoc *doc, const struct ynode *node, struct network *pool)
{
	/* A guest would not send these to its gateway. */
	static const char *const unroutable[] = { "0.0.0.0/8", "127.0.0.0/8",
		"224.0.0.0/3", NET_HOST_ADDR, NET_GUEST_ADDR };
	const char *s = ydoc_string(doc, node, DNS_POOL);
	struct network other;

	if (network_parse(pool, s) == -1 || !address_is_v4(&pool->base) ||
	    pool->bits < 96 + 4 || pool->bits > 96 + 30) {
		ydoc_fail(doc, node,
		    "expected an IPv4 network from /4 to /30, such as " DNS_POOL
		    ", not \"%.64s\"",
		    s);
		network_parse(pool, DNS_POOL);
	}
	for (size_t i = 0; i < nitems(unroutable); i++)
		if (network_parse(&other, unroutable[i]) == 0 &&
		    (network_contains(pool, &other.base) ||
			network_contains(&other, &pool->base)))
			ydoc_fail(doc, node,
			    "it overlaps %s, which guests cannot use; pick "
			    "another network",
			    unroutable[i]);
}

static void
read_upstream(struct ydoc *doc, const struct ynode *node, struct egress *egress)
{
	static const char *const keys[] = { "ca_file", "hosts", "proxy",
		"internal_networks", "dns_pool", "idle_timeout", "request_rate",
		"approval_timeout", NULL };
	const struct ynode *hosts = ynode_get(node, "hosts");
	size_t n;

	ydoc_keys(doc, node, keys);
	egress->upstream.ca_file = config_file(
	    doc, ynode_get(node, "ca_file"), NULL);
	n = ydoc_map(doc, hosts, EGRESS_LIST_MAX);
	for (size_t i = 0; i < n; i++)
		read_fixed_host(doc, &hosts->items[i], egress);
	if (ynode_get(node, "proxy") != NULL)
		read_proxy(doc, ynode_get(node, "proxy"), egress);
	egress_read_networks(doc, ynode_get(node, "internal_networks"),
	    &egress->upstream.internal_networks);
	read_dns_pool(
	    doc, ynode_get(node, "dns_pool"), &egress->upstream.dns_pool);
	egress->upstream.idle_timeout = ydoc_duration(
	    doc, ynode_get(node, "idle_timeout"), 1000, HOUR * 24 * 30, HOUR);
	egress->upstream.approval_timeout = ydoc_duration(doc,
	    ynode_get(node, "approval_timeout"), 1000, HOUR * 24, HOUR / 12);
	egress->upstream.request_rate = ydoc_number(
	    doc, ynode_get(node, "request_rate"), 1, 1000000, 1000);
}

static void
read_ca_files(struct ydoc *doc, const struct ynode *node, struct ca_files *ca)
{
	ca->cert = config_file(doc, ynode_get(node, "cert"), NULL);
	ca->key = config_file(doc, ynode_get(node, "key"), NULL);
	if ((ca->cert == NULL) != (ca->key == NULL))
		ydoc_fail(doc, node, "give both cert and key, or neither");
	else if (ca->cert != NULL && strcmp(ca->cert, ca->key) == 0)
		ydoc_fail(doc, node, "cert and key must be different files");
}

static void
read_previous_ca(
    struct ydoc *doc, const struct ynode *node, struct ca_files *ca)
{
	static const char *const keys[] = { "cert", "key", NULL };

	ydoc_keys(doc, node, keys);
	read_ca_files(doc, node, ca);
	if (ca->cert == NULL)
		ydoc_fail(doc, node, "give its cert and key");
}

static void
read_ca(struct ydoc *doc, const struct ynode *node, struct egress *egress)
{
	static const char *const keys[] = { "cert", "key", "previous", NULL };
	const struct ynode *items;

	ydoc_keys(doc, node, keys);
	read_ca_files(doc, node, &egress->ca);
	egress->nprevious_cas = ydoc_list(
	    doc, ynode_get(node, "previous"), PREVIOUS_CAS_MAX, &items);
	for (size_t i = 0; i < egress->nprevious_cas; i++)
		read_previous_ca(doc, &items[i], &egress->previous_cas[i]);
}

struct egress *
egress_read(struct ydoc *doc, const struct ynode *root)
{
	struct egress *egress = xcalloc(1, sizeof(*egress));

	egress_read_credentials(doc, ynode_get(root, "credentials"), egress);
	read_upstream(doc, ynode_get(root, "upstream"), egress);
	read_ca(doc, ynode_get(root, "ca"), egress);
	egress_read_groups(doc, ynode_get(root, "groups"), egress);
	if (ydoc_error(doc) == NULL)
		egress_check_groups(doc, egress);
	return (egress);
}

void
egress_free(struct egress *egress)
{
	if (egress == NULL)
		return;
	egress_free_groups(egress);
	egress_free_credentials(egress);
	for (size_t i = 0; i < egress->upstream.nhosts; i++)
		free(egress->upstream.hosts[i].name);
	free(egress->upstream.hosts);
	if (egress->upstream.proxy != NULL) {
		strings_free(&egress->upstream.proxy->except);
		free(egress->upstream.proxy->except_networks.v);
		free(egress->upstream.proxy);
	}
	free(egress->upstream.internal_networks.v);
	free(egress->upstream.ca_file);
	free(egress->ca.cert);
	free(egress->ca.key);
	for (size_t i = 0; i < egress->nprevious_cas; i++) {
		free(egress->previous_cas[i].cert);
		free(egress->previous_cas[i].key);
	}
	free(egress);
}

/* names ends with NULL, and is freed. */
static void
fail_unknown(struct ydoc *doc, const struct ynode *node, const char *what,
    const char **names)
{
	if (names[0] == NULL)
		ydoc_fail(doc, node,
		    "unknown %s \"%.64s\"; define it under %ss", what,
		    node->text, what);
	else
		ydoc_fail(doc, node,
		    "unknown %s \"%.64s\"; did you mean \"%s\"?", what,
		    node->text, ydoc_nearest(node->text, names));
	free(names);
}

const struct credential *
egress_read_reference(
    struct ydoc *doc, const struct ynode *node, const struct egress *egress)
{
	const char *name = ydoc_string(doc, node, NULL), **names;
	const struct credential *credential;

	if (name == NULL || ydoc_error(doc) != NULL)
		return (NULL);
	if ((credential = egress_credential(egress, name)) != NULL)
		return (credential);
	names = xcalloc(egress->ncredentials + 1, sizeof(*names));
	for (size_t i = 0; i < egress->ncredentials; i++)
		names[i] = egress->credentials[i].name;
	fail_unknown(doc, node, "credential", names);
	return (NULL);
}

void
egress_read_grants(struct ydoc *doc, const struct ynode *node,
    const struct egress *egress, struct strings *groups)
{
	const struct ynode *items;
	size_t n = ydoc_list(doc, node, EGRESS_LIST_MAX, &items);
	const char *name, **names;

	for (size_t i = 0; i < n && ydoc_error(doc) == NULL; i++) {
		name = ydoc_string(doc, &items[i], "");
		if (egress_group(egress, name) == NULL) {
			names = xcalloc(egress->ngroups + 1, sizeof(*names));
			for (size_t j = 0; j < egress->ngroups; j++)
				names[j] = egress->groups[j].name;
			fail_unknown(doc, &items[i], "group", names);
		} else if (!strings_contain(groups, name)) {
			strings_add(groups, xstrdup(name));
		}
	}
}

void
egress_read_set(struct ydoc *doc, const struct ynode *node,
    const struct egress *egress, const struct strings *within,
    struct strings *groups)
{
	egress_read_grants(doc, node, egress, groups);
	for (size_t i = 0; within != NULL && i < groups->n; i++)
		if (!strings_contain(within, groups->v[i]))
			ydoc_fail(doc, node,
			    "\"%s\" is not among the client's groups; add it "
			    "there too",
			    groups->v[i]);
	if (ydoc_error(doc) == NULL)
		egress_check_set(doc, node, egress, groups);
}
