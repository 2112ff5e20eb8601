/* spaced.yaml: templates.  Runs wherever config.c does. */

#include <sys/param.h>

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "base/util.h"
#include "config/config_read.h"
#include "policy/egress_read.h"
#include "proto/volume.h"

#define TEMPLATES_MAX 1024
#define SETUP_MAX     1024
#define ENV_MAX	      1024
#define ENV_SIZE_MAX  (256 * KIB)
#define ARG_LEN_MAX   (128 * KIB - 1) /* execve(2)'s, for one string */
#define KEEP_MAX      100
#define STEPS_MAX     500
#define SECOND	      ((uint64_t)1000)
#define MINUTE	      (60 * SECOND)
#define WEEK	      (MINUTE * 60 * 24 * 7)

/* Takes over pair, whose name has len bytes. */
static void
add_variable(struct ydoc *doc, const struct ynode *node, struct strings *env,
    char *pair, size_t len)
{
	char *name = xasprintf("%.*s", (int)len, pair);

	if (len == 0 || strpbrk(name, "= ") != NULL || !text_is_printable(name))
		ydoc_fail(doc, node,
		    "\"%.64s\" is not a variable's name; write NAME: value",
		    name);
	else if (pair[len] != '=')
		ydoc_fail(
		    doc, node, "expected NAME=value, not \"%.64s\"", pair);
	if (strlen(pair) > ARG_LEN_MAX)
		ydoc_fail(doc, node, "a variable must be shorter than 128K");
	free(name);
	strings_add(env, pair);
}

/* A mapping, or a list of NAME=value. */
static void
read_env(struct ydoc *doc, const struct ynode *node, struct strings *env)
{
	const struct ynode *items, *item;
	int is_map = node != NULL && node->kind == YNODE_MAP;
	size_t n, len, total = 0;
	const char *s;

	if (is_map) {
		n = ydoc_map(doc, node, ENV_MAX);
		items = node->items;
	} else
		n = ydoc_list(doc, node, ENV_MAX, &items);
	for (size_t i = 0; i < n; i++) {
		item = &items[i];
		s = ydoc_string(doc, item, "");
		if (is_map)
			add_variable(doc, item, env,
			    xasprintf("%s=%s", item->key, s),
			    strlen(item->key));
		else {
			len = strcspn(s, "=");
			for (size_t j = 0; j < i; j++)
				if (strncmp(env->v[j], s, len + 1) == 0)
					ydoc_fail(doc, item,
					    "\"%.64s\" sets a variable again",
					    s);
			add_variable(doc, item, env, xstrdup(s), len);
		}
		if ((total += strlen(env->v[i])) > ENV_SIZE_MAX)
			ydoc_fail(doc, node, "larger than 256K in all");
		if (ydoc_error(doc) != NULL)
			break;
	}
}

static void
read_volumes(
    struct ydoc *doc, const struct ynode *node, struct template_config *t)
{
	static const char *const reserved[] = { "/dev", "/proc", "/sys" };
	const struct ynode *item;
	const char *other;
	char *path;

	t->nvolumes = ydoc_map(doc, node, VOLUMES_MAX);
	t->volumes = xcalloc(t->nvolumes, sizeof(*t->volumes));
	for (size_t i = 0; i < t->nvolumes; i++) {
		item = &node->items[i];
		t->volumes[i].path = path = config_path(doc, item, item->key);
		if (item->kind == YNODE_EMPTY)
			ydoc_fail(doc, item, "name the image to mount here");
		t->volumes[i].image = config_name(
		    doc, item, ydoc_string(doc, item, ""));
		for (const char *p = path; (p = strstr(p, "/..")) != NULL; p++)
			if (volume_path_is_within(p, "/.."))
				ydoc_fail(
				    doc, item, "write the path without \"..\"");
		for (size_t j = 0; j < nitems(reserved); j++)
			if (volume_path_is_within(path, reserved[j]))
				ydoc_fail(doc, item,
				    "%s belongs to the guest's kernel",
				    reserved[j]);
		for (size_t j = 0; j < i; j++) {
			other = t->volumes[j].path;
			if (volume_path_is_within(path, other) ||
			    volume_path_is_within(other, path))
				ydoc_fail(doc, item,
				    "overlaps the volume at %.64s on line %d",
				    other, node->items[j].line);
		}
	}
}

static void
read_setup(struct ydoc *doc, const struct ynode *node, struct strings *setup)
{
	const struct ynode *items;
	size_t n = ydoc_list(doc, node, SETUP_MAX, &items);
	const char *command;

	for (size_t i = 0; i < n; i++) {
		if (*(command = ydoc_string(doc, &items[i], "")) == '\0')
			continue;
		if (strlen(command) > ARG_LEN_MAX)
			ydoc_fail(doc, &items[i],
			    "a command must be shorter than 128K");
		strings_add(setup, xstrdup(command));
	}
}

static void
read_supervise(
    struct ydoc *doc, const struct ynode *node, struct template_config *t)
{
	static const char *const keys[] = { "checkpoint", "health", "interval",
		"timeout", "keep", NULL };
	const struct ynode *health = ynode_get(node, "health");
	const char *command = ydoc_string(doc, health, "");

	if (node == NULL)
		return;
	ydoc_keys(doc, node, keys);
	t->supervise.checkpoint = ydoc_duration(
	    doc, ynode_get(node, "checkpoint"), SECOND, WEEK, 5 * MINUTE);
	t->supervise.interval = ydoc_duration(
	    doc, ynode_get(node, "interval"), SECOND / 10, WEEK, 30 * SECOND);
	t->supervise.timeout = ydoc_duration(
	    doc, ynode_get(node, "timeout"), SECOND / 10, WEEK, 30 * SECOND);
	t->supervise.keep = ydoc_number(
	    doc, ynode_get(node, "keep"), 1, KEEP_MAX, 3);
	if (strlen(command) > ARG_LEN_MAX)
		ydoc_fail(doc, health, "a command must be shorter than 128K");
	if (*command != '\0')
		t->supervise.health = xstrdup(command);
}

static void
read_history(
    struct ydoc *doc, const struct ynode *node, struct template_config *t)
{
	static const char *const keys[] = { "keep", NULL };

	ydoc_keys(doc, node, keys);
	t->history.is_on = node != NULL;
	t->history.keep = ydoc_number(
	    doc, ynode_get(node, "keep"), 1, STEPS_MAX, HISTORY_KEEP);
}

/* Whoever asks for no standbys gets none, unless they give a pool_max. */
static void
read_pool(struct ydoc *doc, const struct ynode *node, struct template_config *t)
{
	const struct ynode *most = ynode_get(node, "pool_max");

	t->pool = ydoc_number(doc, ynode_get(node, "pool"), 0, POOL_MAX, 2);
	t->pool_max = ydoc_number(
	    doc, most, 0, POOL_MAX, t->pool > 0 ? MAX(t->pool, 16) : 0);
	if (t->pool_max < t->pool)
		ydoc_fail(doc, most,
		    "it is less than pool (%u); raise it, or set pool to %u",
		    t->pool, t->pool_max);
}

static void
read_template(struct ydoc *doc, const struct ynode *node,
    const struct config *config, struct template_config *t)
{
	static const char *const keys[] = { "image", "cpus", "memory", "disk",
		"pool", "pool_max", "env", "volumes", "setup", "setup_timeout",
		"setup_groups", "supervise", "history", "durable", "init",
		NULL };
	static const char *const inits[] = { "none", "systemd", NULL };
	static const char *const booleans[] = { "true", "false", NULL };
	const struct ynode *image = ynode_get(node, "image");
	const struct ynode *memory = ynode_get(node, "memory");
	char wanted[UNITS_SIZE], limit[UNITS_SIZE];
	uint64_t bytes;

	t->name = config_name(doc, node, node->key);
	t->line = node->line;
	ydoc_keys(doc, node, keys);
	t->image = config_name(doc, image, ydoc_string(doc, image, "default"));
	t->cpus = ydoc_number(doc, ynode_get(node, "cpus"), 1, CPUS_MAX, 1);
	bytes = ydoc_size(doc, memory, MEMORY_MIN, MEMORY_MAX, TEMPLATE_MEMORY);
	t->memory = roundup(bytes, MIB);
	bytes = ydoc_size(
	    doc, ynode_get(node, "disk"), DISK_MIN, DISK_MAX, TEMPLATE_DISK);
	t->disk = roundup(bytes, MIB);
	read_pool(doc, node, t);
	t->durable = ydoc_choice(doc, ynode_get(node, "durable"), booleans) ==
	    0;
	t->has_systemd = ydoc_choice(doc, ynode_get(node, "init"), inits) == 1;
	read_env(doc, ynode_get(node, "env"), &t->env);
	read_volumes(doc, ynode_get(node, "volumes"), t);
	read_setup(doc, ynode_get(node, "setup"), &t->setup);
	egress_read_set(doc, ynode_get(node, "setup_groups"), config->egress,
	    NULL, &t->setup_groups);
	t->setup_timeout = ydoc_duration(
	    doc, ynode_get(node, "setup_timeout"), 1, WEEK, 10 * MINUTE);
	read_supervise(doc, ynode_get(node, "supervise"), t);
	read_history(doc, ynode_get(node, "history"), t);

	/* Not so the disk, which is sparse and counts only as it is used. */
	if (config->limits.memory != LIMIT_AUTO &&
	    t->memory > config->limits.memory)
		ydoc_fail(doc, memory != NULL ? memory : node,
		    "template %s needs %s of memory, but limits.memory is %s",
		    t->name, units_format_size(wanted, t->memory),
		    units_format_size(limit, config->limits.memory));
}

void
config_read_templates(
    struct ydoc *doc, const struct ynode *node, struct config *config)
{
	const struct ynode *limits = ynode_get(ydoc_root(doc), "limits");
	const struct ynode implied = { .key = "default",
		.line = limits != NULL ? limits->line : 1 };
	size_t n = ydoc_map(doc, node, TEMPLATES_MAX);

	config->ntemplates = MAX(n, 1);
	config->templates = xcalloc(n, sizeof(*config->templates));
	for (size_t i = 0; i < config->ntemplates; i++)
		read_template(doc, n > 0 ? &node->items[i] : &implied, config,
		    &config->templates[i]);
}

void
config_free_templates(struct config *config)
{
	struct template_config *t;

	for (size_t i = 0; i < config->ntemplates; i++) {
		t = &config->templates[i];
		for (size_t j = 0; j < t->nvolumes; j++) {
			free(t->volumes[j].path);
			free(t->volumes[j].image);
		}
		free(t->volumes);
		strings_free(&t->env);
		strings_free(&t->setup);
		strings_free(&t->setup_groups);
		free(t->supervise.health);
		free(t->image);
		free(t->name);
	}
	free(config->templates);
}

const struct template_config *
config_template(const struct config *config, const char *name)
{
	for (size_t i = 0; i < config->ntemplates; i++)
		if (strcmp(config->templates[i].name, name) == 0)
			return (&config->templates[i]);
	return (NULL);
}
