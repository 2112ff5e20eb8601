/* Root: reading api's and cluster's keys from the administrator's files. */

#include <sys/socket.h>

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "ipc/attr.h"
#include "proto/api.h"
#include "access.h"
#include "secret.h"
#include "state.h"

int
access_read_file(const char *what, const char *path, size_t max,
    struct buf *text, char error[CONFIG_ERROR_SIZE])
{
	ssize_t n;
	int fd;

	if ((fd = secret_open_file(what, path, error)) == -1)
		return (-1);
	n = read(fd, buf_reserve(text, max), max);
	fd_close(&fd);
	text->len = n > 0 ? n : 0;
	if (n != -1 && (size_t)n < max)
		return (0);
	snprintf(error, CONFIG_ERROR_SIZE, "%s: %s: %s", what, path,
	    strerror(n == -1 ? errno : EFBIG));
	return (-1);
}

static int
is_key(const struct buf *key)
{
	for (size_t i = 0; i < key->len; i++)
		if (!isgraph(key->data[i]))
			return (0);
	return (key->len >= API_KEY_MIN && key->len <= API_KEY_MAX);
}

static const char *
holder_of(const struct access *access, const struct buf *key)
{
	struct attrs list;

	for (size_t i = 0; i < access->nclients; i++) {
		list = (struct attrs){ access->clients[i].data,
			access->clients[i].len };
		ATTR_FOREACH(a, &list, A_SEED)
			if (a.len == key->len &&
			    memcmp(a.value, key->data, a.len) == 0)
				return (attrs_string(&list, A_CLIENT));
	}
	return (NULL);
}

/* The key goes last, so that no copy is left behind as the body grows. */
static void
describe(struct buf *body, const struct client_config *c, const struct buf *key)
{
	attr_add_string(body, A_CLIENT, c->name);
	for (size_t i = 0; i < c->templates.n; i++)
		attr_add_string(body, A_TEMPLATE, c->templates.v[i]);
	for (size_t i = 0; i < c->default_groups.n; i++)
		attr_add_string(body, A_GROUP, c->default_groups.v[i]);
	if (c->has_public_ports)
		attr_add_number(body, A_PUBLIC, 1);
	attr_add(body, A_SEED, key->data, key->len);
}

static int
read_client(struct access *access, const char *path,
    const struct client_config *c, char *error)
{
	char *what = xasprintf("%s:%d: client %s", path, c->line, c->name);
	const char *holder;
	struct buf key = { 0 };
	int rv = -1;

	if (access_read_file(what, c->api_key_file, API_PEM_MAX, &key, error) ==
	    -1)
		goto done;
	while (key.len > 0 && isspace(key.data[key.len - 1]))
		key.len--;
	if (!is_key(&key))
		snprintf(error, CONFIG_ERROR_SIZE,
		    "%s: %s: a key is one word of %d to %d characters; make "
		    "one with: echo e2b_$(openssl rand -hex 20)",
		    what, c->api_key_file, API_KEY_MIN, API_KEY_MAX);
	else if ((holder = holder_of(access, &key)) != NULL)
		snprintf(error, CONFIG_ERROR_SIZE,
		    "%s: %s: client %s has the same key", what, c->api_key_file,
		    holder);
	else {
		describe(&access->clients[access->nclients++], c, &key);
		rv = 0;
	}
done:
	buf_wipe(&key);
	free(what);
	return (rv);
}

static int
add_file(struct buf *body, uint32_t key, const char *what, const char *path,
    char *error)
{
	struct buf text = { 0 };
	int rv;

	if ((rv = access_read_file(what, path, API_PEM_MAX, &text, error)) == 0)
		attr_add(body, key, text.data, text.len);
	buf_wipe(&text);
	return (rv);
}

static int
read_node(struct buf *body, const struct cluster_config *c, char *error)
{
	attr_add_string(body, A_NODE, c->node);
	attr_add_string(body, A_NAME, c->name);
	attr_add_string(body, A_ADDRESS, c->listen);
	attr_add_number(body, A_TTL, c->lease);
	for (size_t i = 0; i < c->etcd.n; i++)
		attr_add_string(body, A_URL, c->etcd.v[i]);
	if (add_file(body, A_CERTIFICATE, "cluster: tls: ca", c->tls_ca,
		error) == -1 ||
	    add_file(body, A_CERTIFICATE, "cluster: tls: cert", c->tls_cert,
		error) == -1)
		return (-1);
	return (add_file(body, A_SEED, "cluster: tls: key", c->tls_key, error));
}

int
access_read(struct access *access, const char *path,
    const struct config *config, char error[CONFIG_ERROR_SIZE])
{
	if (config->cluster.node != NULL &&
	    read_node(&access->node, &config->cluster, error) == -1)
		return (-1);
	if (couriers_read(&access->couriers, &config->cluster, error) == -1)
		return (-1);
	if (config->api.listen == NULL)
		return (0);
	access->clients = xcalloc(
	    config->nclients + 1, sizeof(*access->clients));
	for (size_t i = 0; i < config->nclients; i++)
		if (config->clients[i].api_key_file != NULL &&
		    read_client(access, path, &config->clients[i], error) == -1)
			return (-1);
	if (config->api.cert != NULL &&
	    (add_file(&access->tls, A_CERTIFICATE, "api: cert",
		 config->api.cert, error) == -1 ||
		add_file(&access->tls, A_SEED, "api: key", config->api.key,
		    error) == -1))
		return (-1);
	return (0);
}

void
access_free(struct access *access)
{
	for (size_t i = 0; i < access->nclients; i++)
		buf_wipe(&access->clients[i]);
	free(access->clients);
	buf_wipe(&access->tls);
	buf_wipe(&access->node);
	couriers_free(&access->couriers);
}

static int
bind_when_free(int sock, const struct sockaddr_storage *address)
{
	const struct sockaddr *sa = (const struct sockaddr *)address;

	for (int tries = 1; bind(sock, sa, sizeof(*address)) == -1;
	     usleep(LISTEN_PAUSE))
		if (errno != EADDRINUSE || ++tries > LISTEN_TRIES)
			return (-1);
	return (0);
}

static int
listen_on(
    const char *who, const char *text, const struct sockaddr_storage *address)
{
	const int on = 1;
	int sock;

	if ((sock = socket(address->ss_family,
		 SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) == -1 ||
	    setsockopt(sock, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) == -1 ||
	    bind_when_free(sock, address) == -1 ||
	    listen(sock, SOMAXCONN) == -1)
		fatal("%s: cannot listen on %s", who, text);
	return (sock);
}

int
access_listener(const struct config *config)
{
	static int sock = -1;

	if (sock == -1)
		sock = listen_on(
		    "api", config->api.listen, &config->api.address);
	return (sock);
}

int
access_node_listener(const struct config *config)
{
	static int sock = -1;

	if (sock == -1)
		sock = listen_on("cluster", config->cluster.listen,
		    &config->cluster.address);
	return (sock);
}
