/* Editing a container's configuration, which may be of any shape. */

#include <stdlib.h>
#include <string.h>

#include "base/buf.h"
#include "base/util.h"
#include "../agent/trust.h"
#include "spec.h"

/* An unlimited resource is 2^64 - 1, which jansson cannot hold. */
#define UNLIMITED "18446744073709551615"
#define STAND_IN  "9223372036854770123"

#define JAVA_OPTIONS "JAVA_TOOL_OPTIONS"
#define JAVA_STORE   "-Djavax.net.ssl.trustStore="

static char *
replace(const char *text, const char *old, const char *new)
{
	struct buf out = { 0 };
	const char *found;

	for (; (found = strstr(text, old)) != NULL;
	     text = found + strlen(old)) {
		buf_add(&out, text, found - text);
		buf_add_text(&out, new);
	}
	buf_add(&out, text, strlen(text) + 1);
	return ((char *)out.base);
}

json_t *
spec_parse(const char *text)
{
	char *held = replace(text, UNLIMITED, STAND_IN);
	json_t *spec = json_loads(held, 0, NULL);

	free(held);
	if (json_is_object(spec) && strstr(text, STAND_IN) == NULL)
		return (spec);
	json_decref(spec);
	return (NULL);
}

char *
spec_format(const json_t *spec)
{
	char *held = json_dumps(spec, JSON_COMPACT), *text;

	if (held == NULL)
		fatalx("out of memory");
	text = replace(held, STAND_IN, UNLIMITED);
	free(held);
	return (text);
}

/* The member of that name, which is made from empty if it is missing. */
static json_t *
member(json_t *object, const char *name, json_t *empty)
{
	const json_t *present = json_object_get(object, name);

	if (present == NULL || json_is_null(present))
		json_object_set(object, name, empty);
	json_decref(empty);
	return (json_object_get(object, name));
}

static json_t *
find_variable(const json_t *process, const char *name)
{
	size_t i, len = strlen(name);
	json_t *each, *found = NULL;
	const char *text;

	json_array_foreach(json_object_get(process, "env"), i, each)
		if ((text = json_string_value(each)) != NULL &&
		    strncmp(text, name, len) == 0 && text[len] == '=')
			found = each;
	return (found);
}

const char *
spec_variable(const json_t *process, const char *name)
{
	const json_t *found = find_variable(process, name);

	return (found ? json_string_value(found) + strlen(name) + 1 : NULL);
}

static void
set_variable(json_t *process, const char *name, const char *value)
{
	char *setting = xasprintf("%s=%s", name, value);
	json_t *found = find_variable(process, name);

	if (found != NULL)
		json_string_set(found, setting);
	else
		json_array_append_new(
		    member(process, "env", json_array()), json_string(setting));
	free(setting);
}

/* Many images name their distribution's bundle, and mean nothing more by it. */
static void
set_default(json_t *process, const char *name, const char *value)
{
	static const char *const bundles[] = { TRUST_BUNDLES };
	const char *present = spec_variable(process, name);
	int is_free = present == NULL;

	for (size_t i = 0; i < nitems(bundles) && !is_free; i++)
		is_free = strcmp(present, bundles[i]) == 0;
	if (is_free)
		set_variable(process, name, value);
}

static void
add_java_option(json_t *process)
{
	const char *present = spec_variable(process, JAVA_OPTIONS);
	char *options;

	if (present != NULL && strstr(present, JAVA_STORE) != NULL)
		return;
	options = xasprintf(JAVA_STORE SPEC_FOLDER "/cacerts%s%s",
	    present != NULL ? " " : "", present != NULL ? present : "");
	set_variable(process, JAVA_OPTIONS, options);
	free(options);
}

void
spec_add_variables(json_t *process)
{
	static const char *const whole[] = { TRUST_BUNDLE_VARIABLES };
	static const char *const extra[] = { TRUST_EXTRA_VARIABLES };

	for (size_t i = 0; i < nitems(whole); i++)
		set_default(process, whole[i], SPEC_FOLDER "/bundle.crt");
	for (size_t i = 0; i < nitems(extra); i++)
		set_default(process, extra[i], SPEC_FOLDER "/ca.crt");
	/* GnuTLS has no variable, so its two usual users are told. */
	set_default(process, "APT_CONFIG", SPEC_FOLDER "/apt.conf");
	set_default(process, "SYSTEM_WGETRC", SPEC_FOLDER "/wgetrc");
	if (spec_variable(process, "JAVA_HOME") != NULL)
		add_java_option(process);
}

/* A configuration that is used again has been edited already. */
static void
add_once(json_t *array, json_t *item)
{
	json_t *each;
	size_t i;

	json_array_foreach(array, i, each)
		if (json_equal(each, item)) {
			json_decref(item);
			return;
		}
	json_array_append_new(array, item);
}

void
spec_add_mount(json_t *spec, const char *source)
{
	add_once(member(spec, "mounts", json_array()),
	    json_pack("{ss ss ss s[sssss]}", "destination", SPEC_FOLDER, "type",
		"bind", "source", source, "options", "bind", "ro", "nosuid",
		"nodev", "noexec"));
}

void
spec_add_poststop(json_t *spec, const char *program, const char *argument)
{
	json_t *hooks = member(spec, "hooks", json_object());

	add_once(member(hooks, "poststop", json_array()),
	    json_pack(
		"{ss s[ss]}", "path", program, "args", program, argument));
}
