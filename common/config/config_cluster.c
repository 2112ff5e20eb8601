/* spaced.yaml: the cluster section. */

#include <netinet/in.h>

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "base/util.h"
#include "config/config_read.h"
#include "policy/egress.h"

#define ENDPOINTS_MAX 16
#define URL_MAX	      1024
#define LEASE_MIN     5000 /* milliseconds */
#define LEASE_MAX     3600000
#define LEASE_DEFAULT 30000

static const struct ynode *
need(struct ydoc *doc, const struct ynode *map, const char *key)
{
	const struct ynode *node = ynode_get(map, key);

	if (node == NULL)
		ydoc_fail(doc, map, "%s is missing", key);
	return (node);
}

/* Without its last slashes.  *rest is what follows the scheme. */
static char *
read_url(struct ydoc *doc, const struct ynode *node, const char **rest)
{
	char *url = xstrdup(ydoc_string(doc, node, ""));
	size_t len = strlen(url);

	while (len > 0 && url[len - 1] == '/')
		url[--len] = '\0';
	*rest = text_begins(url, "https://") ? url + 8 :
	    text_begins(url, "http://")	     ? url + 7 :
					       "";

	/* It is not quoted, since it may hold a password. */
	if (**rest == '\0' || **rest == '/' || len > URL_MAX ||
	    !text_is_printable(url) || strpbrk(url, " @?#") != NULL)
		ydoc_fail(doc, node,
		    "expected a URL that begins with https://, and has no user "
		    "and no query");
	return (url);
}

static void
read_etcd(struct ydoc *doc, const struct ynode *node, struct strings *urls)
{
	const struct ynode *items;
	size_t n = ydoc_list(doc, node, ENDPOINTS_MAX, &items);
	const char *rest;
	char *url;

	if (n == 0)
		ydoc_fail(doc, node, "name at least one of etcd's members");
	for (size_t i = 0; i < n; i++) {
		strings_add(urls, url = read_url(doc, &items[i], &rest));
		if (strchr(rest, '/') != NULL)
			ydoc_fail(doc, &items[i], "etcd's URL has no path");
		if (text_begins(url, "http://") &&
		    !text_begins(rest, "127.0.0.1:") &&
		    !text_begins(rest, "[::1]:"))
			ydoc_fail(doc, &items[i],
			    "off loopback, anyone could answer for etcd; use "
			    "https://");
	}
}

static void
read_listen(
    struct ydoc *doc, const struct ynode *node, struct cluster_config *c)
{
	const struct sockaddr_in6 *v6 = (struct sockaddr_in6 *)&c->address;
	const struct sockaddr_in *v4 = (struct sockaddr_in *)&c->address;

	c->listen = xstrdup(ydoc_string(doc, node, ""));
	if (config_address(c->listen, &c->address) == -1)
		ydoc_fail(doc, node,
		    "expected an address and a port, such as 192.0.2.11:7400, "
		    "not \"%.64s\"",
		    c->listen);
	else if (c->address.ss_family == AF_INET ?
		v4->sin_addr.s_addr == INADDR_ANY :
		IN6_IS_ADDR_UNSPECIFIED(&v6->sin6_addr))
		ydoc_fail(doc, node,
		    "other nodes dial this address, so give one of this "
		    "host's own");
}

static void
read_tls(struct ydoc *doc, const struct ynode *node, struct cluster_config *c)
{
	static const char *const keys[] = { "ca", "cert", "key", NULL };

	ydoc_keys(doc, node, keys);
	c->tls_ca = config_file(doc, need(doc, node, "ca"), NULL);
	c->tls_cert = config_file(doc, need(doc, node, "cert"), NULL);
	c->tls_key = config_file(doc, need(doc, node, "key"), NULL);
}

/* It is signed, and listed, without escapes. */
static int
is_plain_path(const char *path)
{
	for (const char *p = path; *p != '\0'; p++)
		if (!isalnum((unsigned char)*p) && strchr("._-/", *p) == NULL)
			return (0);
	return (strstr(path, "//") == NULL && strstr(path, "/.") == NULL);
}

static void
read_store(struct ydoc *doc, const struct ynode *node, struct cluster_config *c)
{
	static const char *const keys[] = { "url", "key_file", "region",
		"ca_file", "addressing_style", NULL };
	static const char *const styles[] = { "path", "virtual", NULL };
	const struct ynode *url, *region = ynode_get(node, "region");
	const char *rest, *path;

	ydoc_keys(doc, node, keys);
	c->store_url = read_url(doc, url = need(doc, node, "url"), &rest);
	c->store_is_virtual = ydoc_choice(
	    doc, ynode_get(node, "addressing_style"), styles);
	if ((path = strchr(rest, '/')) == NULL && !c->store_is_virtual)
		ydoc_fail(doc, url,
		    "end the URL with the bucket, as in "
		    "https://s3.example.org/spaced; if the host names the "
		    "bucket, add addressing_style: virtual");
	else if (path != NULL && !is_plain_path(path))
		ydoc_fail(doc, url,
		    "write the bucket and prefix in letters, digits, '.', '_', "
		    "'-' and '/'");
	c->store_key_file = config_file(doc, need(doc, node, "key_file"), NULL);
	c->store_region = config_name(
	    doc, region, ydoc_string(doc, region, "us-east-1"));
	c->store_ca_file = config_file(doc, ynode_get(node, "ca_file"), NULL);
}

void
config_read_cluster(
    struct ydoc *doc, const struct ynode *node, struct config *config)
{
	static const char *const keys[] = { "name", "node", "listen", "etcd",
		"lease", "tls", "store", "snapshot_key_file", NULL };
	const struct ynode *store = ynode_get(node, "store"), *item;
	struct cluster_config *c = &config->cluster;

	if (node == NULL)
		return;
	ydoc_keys(doc, node, keys);
	item = ynode_get(node, "name");
	c->name = config_name(doc, item, ydoc_string(doc, item, "spaced"));
	item = need(doc, node, "node");
	c->node = config_name(doc, item, ydoc_string(doc, item, ""));
	read_listen(doc, need(doc, node, "listen"), c);
	read_etcd(doc, need(doc, node, "etcd"), &c->etcd);
	c->lease = ydoc_duration(
	    doc, ynode_get(node, "lease"), LEASE_MIN, LEASE_MAX, LEASE_DEFAULT);
	read_tls(doc, need(doc, node, "tls"), c);
	if (store != NULL)
		read_store(doc, store, c);
	c->snapshot_key_file = config_file(
	    doc, ynode_get(node, "snapshot_key_file"), NULL);
	if ((store == NULL) != (c->snapshot_key_file == NULL))
		ydoc_fail(doc, node, "store and snapshot_key_file go together");
	if (config->egress->ca.key == NULL)
		ydoc_fail(doc, node,
		    "a guest that moves must trust every node's gateway; add a "
		    "ca section, with the same files on each node");
}

void
config_free_cluster(struct cluster_config *c)
{
	free(c->name);
	free(c->node);
	free(c->listen);
	strings_free(&c->etcd);
	free(c->tls_ca);
	free(c->tls_cert);
	free(c->tls_key);
	free(c->store_url);
	free(c->store_key_file);
	free(c->store_region);
	free(c->store_ca_file);
	free(c->snapshot_key_file);
}
