/*
 * spaced.yaml: the top level, and clients.  The parent runs this as root, and
 * the engine, confined, on the same text.
 */

#include <sys/un.h>

#include <bsd/string.h>
#include <limits.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "base/util.h"
#include "config/config_read.h"
#include "confine/uids.h"
#include "policy/egress_read.h"
#include "proto/ctl.h"

#define CLIENTS_MAX	  4096
#define GRANTS_MAX	  1024
#define PATH_LEN_MAX	  (PATH_MAX / 4) /* leaves room for what lies beneath */
#define LIMIT_MAX	  (GIB << 20)
#define STOP_TIMEOUT	  1500000 /* ms; spaced.service waits longer */
#define BUILD_DISK	  (20 * GIB)
#define BUILD_DISK_MIN	  (256 * MIB)
#define BUILD_TIMEOUT	  3600000 /* milliseconds */
#define BUILD_TIMEOUT_MAX (24 * BUILD_TIMEOUT)
#define STOP_TIMEOUT_MAX  86400000
#define UID_FIRST	  65536 /* clear of accounts, and of "nobody" */
#define UID_LAST	  (UINT32_MAX - 1)

const char *const size_names[SIZES] = { "cpus", "memory", "disk" };

void
strings_add(struct strings *list, char *s)
{
	/* Double at each power of two. */
	if ((list->n & (list->n - 1)) == 0)
		list->v = xreallocarray(list->v, 2 * list->n, sizeof(*list->v));
	list->v[list->n++] = s;
}

void
strings_free(struct strings *list)
{
	for (size_t i = 0; i < list->n; i++)
		free(list->v[i]);
	free(list->v);
	*list = (struct strings){ 0 };
}

int
strings_contain(const struct strings *list, const char *s)
{
	for (size_t i = 0; i < list->n; i++)
		if (strcmp(list->v[i], s) == 0)
			return (1);
	return (0);
}

char *
config_name(struct ydoc *doc, const struct ynode *node, const char *name)
{
	if (!text_is_name(name))
		ydoc_fail(doc, node,
		    "\"%.64s\" is not a name; use up to %d letters, digits, "
		    "\".\", \"_\" and \"-\", led by a letter or digit",
		    name, NAME_SIZE - 1);
	return (xstrdup(name));
}

char *
config_path(struct ydoc *doc, const struct ynode *node, const char *path)
{
	char *tidy, *end;
	size_t len;

	if (path == NULL)
		return (NULL);
	if (path[0] != '/')
		ydoc_fail(doc, node,
		    "\"%.64s\" is not an absolute path; begin it with \"/\"",
		    path);
	if (!text_is_printable(path))
		ydoc_fail(doc, node,
		    "the path \"%.64s\" has control characters", path);
	if (strlen(path) > PATH_LEN_MAX)
		ydoc_fail(doc, node, "the path is longer than %d bytes",
		    PATH_LEN_MAX);

	end = tidy = xcalloc(1, strlen(path) + 2);
	for (; *path != '\0'; path += len) {
		path += strspn(path, "/");
		len = strcspn(path, "/");
		if (len == 0 || (len == 1 && path[0] == '.'))
			continue;
		if (len > NAME_MAX)
			ydoc_fail(doc, node,
			    "a part of the path is longer than %d bytes",
			    NAME_MAX);
		*end++ = '/';
		end = mempcpy(end, path, len);
	}
	if (end == tidy)
		ydoc_fail(doc, node, "the path cannot be \"/\" itself");
	return (tidy);
}

static char *
read_folder(struct ydoc *doc, const struct ynode *node, const char *otherwise)
{
	if (node == NULL)
		return (xstrdup(otherwise));
	return (config_path(doc, node, ydoc_string(doc, node, otherwise)));
}

char *
config_file(struct ydoc *doc, const struct ynode *node, const char *otherwise)
{
	const char *path = ydoc_string(doc, node, otherwise);

	if (path != NULL && path[0] != '\0' && path[strlen(path) - 1] == '/')
		ydoc_fail(
		    doc, node, "\"%.64s\" names a folder, not a file", path);
	return (config_path(doc, node, path));
}

static void
read_paths(struct ydoc *doc, const struct ynode *root, struct config *config)
{
	const struct ynode *socket = ynode_get(root, "socket");
	const struct ynode *log = ynode_get(root, "audit_log");
	struct sockaddr_un address;
	char *images;

	config->socket = config_file(doc, socket, CTL_SOCKET);
	if (strlen(config->socket) >= sizeof(address.sun_path))
		ydoc_fail(doc, socket,
		    "the path is too long: a socket's can have %zu bytes",
		    sizeof(address.sun_path) - 1);
	config->state_dir = read_folder(
	    doc, ynode_get(root, "state_dir"), "/var/lib/spaced");
	images = xasprintf("%s/images", config->state_dir);
	config->image_dir = read_folder(
	    doc, ynode_get(root, "image_dir"), images);
	free(images);
	config->audit_log = config_file(
	    doc, log, "/var/log/spaced/audit.jsonl");
	if (strcmp(config->audit_log, config->socket) == 0)
		ydoc_fail(doc, log != NULL ? log : socket,
		    "socket and audit_log are the same file");
}

static uid_t
read_uid_range(struct ydoc *doc, const struct ynode *node)
{
	const char *s = ydoc_string(doc, node, "auto");
	char *copy = xstrdup(s), *rest = copy, *head = strsep(&rest, "-");
	uint64_t first = 0, last;

	for (size_t n = strlen(head); n > 0 && head[n - 1] == ' '; n--)
		head[n - 1] = '\0';
	if (strcasecmp(s, "auto") == 0)
		first = 0;
	else if (units_parse_number(
		     head, UID_FIRST, UID_LAST - UID_BLOCK + 1, &first) == -1 ||
	    (rest != NULL &&
		units_parse_number(rest + strspn(rest, " "),
		    first + UID_BLOCK - 1, UID_LAST, &last) == -1))
		ydoc_fail(doc, node,
		    "expected auto, FIRST or FIRST-LAST, with room for %d uids "
		    "between %d and %u, not \"%.64s\"",
		    UID_BLOCK, UID_FIRST, UID_LAST, s);
	free(copy);
	return (first);
}

static uint64_t
read_rate(struct ydoc *doc, const struct ynode *node)
{
	return (ydoc_size(doc, node, MIB, 1024 * GIB, 0));
}

/* After "--", or within a quote, a VMM's own options would go unread. */
static void
read_kernel_options(
    struct ydoc *doc, const struct ynode *node, char out[KERNEL_OPTIONS_SIZE])
{
	const char *s = ydoc_string(doc, node, "");

	if (strlcpy(out, s, KERNEL_OPTIONS_SIZE) >= KERNEL_OPTIONS_SIZE)
		ydoc_fail(doc, node, "is longer than %d characters",
		    KERNEL_OPTIONS_SIZE - 1);
	for (; *s != '\0'; s++)
		if (*s < ' ' || *s > '~' || *s == '"' ||
		    strncmp(s, "--", 2) == 0)
			ydoc_fail(doc, node,
			    "expected one line of ASCII, with no \" or --");
}

static void
read_vmm(struct ydoc *doc, const struct ynode *node, struct config *config)
{
	static const char *const keys[] = { "driver", "accel", "path",
		"disk_rate", "network_rate", "kernel_options", NULL };
	/* In the order of their enums. */
	static const char *const drivers[] = { "auto", "qemu", "firecracker",
		NULL };
	static const char *const accels[] = { "auto", "kvm", "emulate", NULL };

	ydoc_keys(doc, node, keys);
	config->vmm.driver = ydoc_choice(
	    doc, ynode_get(node, "driver"), drivers);
	config->vmm.accel = ydoc_choice(doc, ynode_get(node, "accel"), accels);
	config->vmm.path = config_file(doc, ynode_get(node, "path"), NULL);
	if (config->vmm.driver == DRIVER_AUTO && config->vmm.path != NULL &&
	    fnmatch("firecracker*", basename(config->vmm.path), 0) == 0)
		config->vmm.driver = DRIVER_FIRECRACKER;
	config->vmm.disk_rate = read_rate(doc, ynode_get(node, "disk_rate"));
	config->vmm.network_rate = read_rate(
	    doc, ynode_get(node, "network_rate"));
	if (config->vmm.network_rate != 0 &&
	    config->vmm.driver != DRIVER_FIRECRACKER)
		ydoc_fail(doc, ynode_get(node, "network_rate"),
		    "only the firecracker driver limits a network's rate; "
		    "write driver: firecracker");
	read_kernel_options(
	    doc, ynode_get(node, "kernel_options"), config->vmm.kernel_options);
	if (config->vmm.driver == DRIVER_FIRECRACKER &&
	    config->vmm.accel == ACCEL_EMULATE)
		ydoc_fail(doc, ynode_get(node, "accel"),
		    "firecracker cannot emulate; use the qemu driver");
	if (config->vmm.driver == DRIVER_FIRECRACKER)
		config->vmm.accel = ACCEL_KVM;
}

static uint64_t
read_size_limit(struct ydoc *doc, const struct ynode *node)
{
	if (strcasecmp(ydoc_string(doc, node, "auto"), "auto") == 0)
		return (LIMIT_AUTO);
	return (ydoc_size(doc, node, MIB, LIMIT_MAX, LIMIT_AUTO));
}

static void
read_limits(struct ydoc *doc, const struct ynode *node, struct config *config)
{
	static const char *const keys[] = { "sandboxes", "memory", "disk",
		NULL };

	ydoc_keys(doc, node, keys);
	config->limits.sandboxes = ydoc_number(
	    doc, ynode_get(node, "sandboxes"), 1, SANDBOXES_MAX, 200);
	config->limits.memory = read_size_limit(doc, ynode_get(node, "memory"));
	config->limits.disk = read_size_limit(doc, ynode_get(node, "disk"));
}

static void
fail_template(struct ydoc *doc, const struct ynode *node,
    const struct config *config, const char *name)
{
	const char **names = xcalloc(config->ntemplates + 1, sizeof(*names));

	for (size_t i = 0; i < config->ntemplates; i++)
		names[i] = config->templates[i].name;
	ydoc_fail(doc, node, "unknown template \"%.64s\"; did you mean \"%s\"?",
	    name, ydoc_nearest(name, names));
	free(names);
}

static void
read_max(struct ydoc *doc, const struct ynode *node, uint64_t max[SIZES])
{
	static const char *const keys[] = { "cpus", "memory", "disk", NULL };

	ydoc_keys(doc, node, keys);
	max[SIZE_CPUS] = ydoc_number(
	    doc, ynode_get(node, "cpus"), 1, CPUS_MAX, 0);
	max[SIZE_MEMORY] = ydoc_size(
	    doc, ynode_get(node, "memory"), MEMORY_MIN, MEMORY_MAX, 0);
	max[SIZE_DISK] = ydoc_size(
	    doc, ynode_get(node, "disk"), DISK_MIN, DISK_MAX, 0);
}

static void
read_build(struct ydoc *doc, const struct ynode *node, struct build_config *b)
{
	static const char *const keys[] = { "disk", "timeout", NULL };
	static const char *const booleans[] = { "false", "true", NULL };

	if (node != NULL && node->kind == YNODE_MAP)
		ydoc_keys(doc, node, keys);
	else if (!ydoc_choice(doc, node, booleans))
		return;
	b->disk = ydoc_size(doc, ynode_get(node, "disk"), BUILD_DISK_MIN,
		      DISK_MAX, BUILD_DISK) /
	    MIB * MIB;
	b->timeout = ydoc_duration(doc, ynode_get(node, "timeout"), 1000,
	    BUILD_TIMEOUT_MAX, BUILD_TIMEOUT);
}

static void
read_client(struct ydoc *doc, const struct ynode *node,
    const struct config *config, struct client_config *client)
{
	static const char *const keys[] = { "unix_group", "api_key_file",
		"templates", "groups", "default_groups", "sandboxes", "metrics",
		"images", "max", "volumes", "ports", "approves", "build",
		NULL };
	static const char *const ports[] = { "token", "public", NULL };
	static const char *const booleans[] = { "false", "true", NULL };
	const struct ynode *group = ynode_get(node, "unix_group"), *items;
	const char *s;
	size_t n;

	client->name = config_name(doc, node, node->key);
	client->line = node->line;
	client->gid = (gid_t)-1;
	if (strcmp(client->name, ROOT_CLIENT) == 0)
		ydoc_fail(doc, node,
		    "that name is taken, and root may do anything already");
	ydoc_keys(doc, node, keys);
	if ((s = ydoc_string(doc, group, NULL)) != NULL) {
		client->unix_group = xstrdup(s);
		if (s[0] == '\0' || strlen(s) >= LOGIN_NAME_MAX ||
		    !text_is_printable(s))
			ydoc_fail(doc, group,
			    "\"%.64s\" is not a group's name or number", s);
	}
	client->api_key_file = config_file(
	    doc, ynode_get(node, "api_key_file"), NULL);
	n = ydoc_list(doc, ynode_get(node, "templates"), GRANTS_MAX, &items);
	for (size_t i = 0; i < n; i++) {
		s = ydoc_string(doc, &items[i], items[i].text);
		if (ydoc_error(doc) == NULL &&
		    config_template(config, s) == NULL)
			fail_template(doc, &items[i], config, s);
		strings_add(&client->templates, xstrdup(s));
	}
	n = ydoc_list(doc, ynode_get(node, "images"), GRANTS_MAX, &items);
	for (size_t i = 0; i < n; i++)
		strings_add(&client->images,
		    config_name(
			doc, &items[i], ydoc_string(doc, &items[i], "")));
	read_max(doc, ynode_get(node, "max"), client->max);
	client->volumes = ydoc_size(
	    doc, ynode_get(node, "volumes"), 0, 1024 * DISK_MAX, 0);
	egress_read_grants(
	    doc, ynode_get(node, "groups"), config->egress, &client->groups);
	egress_read_set(doc, ynode_get(node, "default_groups"), config->egress,
	    &client->groups, &client->default_groups);
	client->sandboxes = ydoc_number(doc, ynode_get(node, "sandboxes"), 0,
	    SANDBOXES_MAX, config->limits.sandboxes);
	client->has_limit = ynode_get(node, "sandboxes") != NULL;
	client->metrics = ydoc_choice(
	    doc, ynode_get(node, "metrics"), booleans);
	client->has_public_ports = ydoc_choice(
	    doc, ynode_get(node, "ports"), ports);
	read_build(doc, ynode_get(node, "build"), &client->build);
}

/* Once every client has been read, since it may name a later one. */
static void
read_approves(struct ydoc *doc, const struct ynode *node,
    const struct config *config, struct client_config *client)
{
	const struct ynode *items;
	size_t n = ydoc_list(doc, node, GRANTS_MAX, &items);
	const char *name;

	for (size_t i = 0; i < n && ydoc_error(doc) == NULL; i++) {
		name = ydoc_string(doc, &items[i], "");
		if (strcmp(name, ROOT_CLIENT) != 0 &&
		    config_client(config, name) == NULL)
			ydoc_fail(doc, &items[i],
			    "there is no client \"%.64s\"; name the clients "
			    "whose sandboxes' requests this one may approve",
			    name);
		strings_add(&client->approves, xstrdup(name));
	}
}

static void
read_config(struct ydoc *doc, struct config *config)
{
	/* Keys that begin with x- are a place for anchors. */
	static const char *const keys[] = { "socket", "state_dir", "image_dir",
		"audit_log", "uid_range", "stop_timeout", "vmm", "limits",
		"templates", "credentials", "groups", "upstream", "ca",
		"clients", "api", "cluster", "x-*", NULL };
	const struct ynode *root = ydoc_root(doc);
	const struct ynode *clients = ynode_get(root, "clients");

	ydoc_keys(doc, root, keys);
	read_paths(doc, root, config);
	config->uid_base = read_uid_range(doc, ynode_get(root, "uid_range"));
	config->stop_timeout = ydoc_duration(doc,
	    ynode_get(root, "stop_timeout"), 1000, STOP_TIMEOUT_MAX,
	    STOP_TIMEOUT);
	read_vmm(doc, ynode_get(root, "vmm"), config);
	read_limits(doc, ynode_get(root, "limits"), config);
	config->egress = egress_read(doc, root);
	config_read_templates(doc, ynode_get(root, "templates"), config);
	config_read_api(doc, ynode_get(root, "api"), config);
	config_read_cluster(doc, ynode_get(root, "cluster"), config);
	config->nclients = ydoc_map(doc, clients, CLIENTS_MAX);
	config->clients = xcalloc(config->nclients, sizeof(*config->clients));
	for (size_t i = 0; i < config->nclients; i++)
		read_client(
		    doc, &clients->items[i], config, &config->clients[i]);
	for (size_t i = 0; i < config->nclients; i++)
		read_approves(doc, ynode_get(&clients->items[i], "approves"),
		    config, &config->clients[i]);
}

struct config *
config_parse(const char *path, const void *text, size_t len,
    char error[CONFIG_ERROR_SIZE])
{
	struct config *config = xcalloc(1, sizeof(*config));
	struct ydoc *doc;

	doc = ydoc_parse(path, text, len > CONFIG_SIZE_MAX ? 0 : len);
	if (len > CONFIG_SIZE_MAX)
		ydoc_fail(doc, NULL, "the file is larger than %d KiB",
		    CONFIG_SIZE_MAX >> 10);
	read_config(doc, config);
	error[0] = '\0';
	if (ydoc_error(doc) != NULL) {
		strlcpy(error, ydoc_error(doc), CONFIG_ERROR_SIZE);
		config_free(config);
		config = NULL;
	}
	ydoc_free(doc);
	return (config);
}

void
config_free(struct config *config)
{
	if (config == NULL)
		return;
	for (size_t i = 0; i < config->nclients; i++) {
		free(config->clients[i].name);
		free(config->clients[i].unix_group);
		free(config->clients[i].api_key_file);
		strings_free(&config->clients[i].templates);
		strings_free(&config->clients[i].images);
		strings_free(&config->clients[i].groups);
		strings_free(&config->clients[i].default_groups);
		strings_free(&config->clients[i].approves);
	}
	free(config->clients);
	config_free_templates(config);
	config_free_cluster(&config->cluster);
	egress_free(config->egress);
	free(config->socket);
	free(config->state_dir);
	free(config->image_dir);
	free(config->audit_log);
	free(config->vmm.path);
	free(config->api.listen);
	free(config->api.cert);
	free(config->api.key);
	free(config->api.domain);
	free(config);
}

const struct client_config *
config_client(const struct config *config, const char *name)
{
	for (size_t i = 0; i < config->nclients; i++)
		if (strcmp(config->clients[i].name, name) == 0)
			return (&config->clients[i]);
	return (NULL);
}
