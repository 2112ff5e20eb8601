/* Requests that make, show, pause and end sandboxes. */

#include <stdlib.h>
#include <string.h>

#include "base/record.h"
#include "base/units.h"
#include "base/util.h"
#include "proto/api.h"
#include "proto/ctl.h"
#include "form.h"
#include "groups.h"
#include "keys.h"
#include "page.h"
#include "ports.h"
#include "route.h"
#include "sandboxes.h"
#include "templates.h"
#include "turn.h"
#include "volumes.h"

#define NEVER		    "2999-12-31T00:00:00Z"
#define OLD_DEFAULT_TIMEOUT 15
#define IDEMPOTENCY_KEY_MAX 256

static int
is_off(const json_t *object, const char *key)
{
	return (json_is_false(json_object_get(object, key)));
}

int
sandbox_is_lost(const json_t *sb)
{
	return (
	    record_is(sb, "state", "failed") && !record_flag(sb, "resumable"));
}

/*
 * One that the engine would wake at its next use counts as running.  A failed
 * one counts as paused, so that a connect boots it from its disk.
 */
int
sandbox_is_paused(const json_t *sb)
{
	return (record_is(sb, "state", "paused") ||
	    record_is(sb, "state", "failed") ||
	    (record_is(sb, "state", "saved") && !record_flag(sb, "wakes")));
}

int
sandbox_wakes(const json_t *sb)
{
	return (record_is(sb, "lapse", "sleep"));
}

static const char *
template_id(const json_t *sb)
{
	const char *template = record_text(sb, "template");
	const char *built = reference_built_name(template);

	return (built != NULL ? built : template);
}

static json_t *
listed_json(const struct exchange *x, json_t *sb)
{
	const char *expires = route_text(sb, "expires");

	return (json_pack("{ss ss ss ss ss ss ss sI sI sI sO sO so sn sn}",
	    "sandboxID", route_text(sb, "id"), "templateID", template_id(sb),
	    "clientID", x->client, "envdVersion", ENVD_VERSION, "state",
	    sandbox_is_paused(sb) ? "paused" : "running", "startedAt",
	    route_text(sb, "created"), "endAt",
	    expires != NULL ? expires : NEVER, "cpuCount",
	    (json_int_t)record_number(sb, "cpus"), "memoryMB",
	    (json_int_t)(record_number(sb, "memory") / MIB), "diskSizeMB",
	    (json_int_t)(record_number(sb, "disk") / MIB), "metadata",
	    json_object_get(sb, "labels"), "groups",
	    json_object_get(sb, "groups"), "volumeMounts",
	    volumes_mounts_json(sb), "pausedRetentionSeconds", "expiresAt"));
}

json_t *
sandbox_json(const struct exchange *x, json_t *sb)
{
	const char *token = keys_token(x->client, route_text(sb, "id"));
	json_t *value = listed_json(x, sb);
	char port_token[TOKEN_SIZE];

	keys_port_token(port_token, x->client, route_text(sb, "id"));
	json_object_update_new(value,
	    json_pack("{ss ss ss so sb s{ss sb}}", "domain", ports_domain(),
		"envdAccessToken", token, "trafficAccessToken", port_token,
		"network", groups_network_json(sb), "allowInternetAccess",
		json_array_size(json_object_get(sb, "groups")) > 0, "lifecycle",
		"onTimeout", route_text(sb, "lapse") != NULL ? "pause" : "kill",
		"autoResume", sandbox_wakes(sb)));

	/* These would outlast a session. */
	if (x->session != NULL) {
		json_object_del(value, "envdAccessToken");
		json_object_del(value, "trafficAccessToken");
	}
	json_object_update_new(value,
	    json_pack("{sb ss? sb sO*}", "history", record_flag(sb, "history"),
		"sourceID", route_text(sb, "source"), "noWrites",
		record_flag(sb, "no_writes"), "writes",
		json_object_get(sb, "writes")));
	return (value);
}

void
sandbox_reply(struct exchange *x, json_t *sb)
{
	exchange_reply(x, 200, sandbox_json(x, sb));
}

static void
reply_created(struct exchange *x, json_t *sb)
{
	exchange_reply(x, 201, sandbox_json(x, sb));
}

void
sandbox_reply_nothing(struct exchange *x, json_t *sb UNUSED)
{
	exchange_reply(x, 204, NULL);
}

/* To the engine no time at all would mean for ever. */
void
sandbox_add_ttl(const struct exchange *x, struct buf *args, uint64_t otherwise)
{
	uint64_t seconds = record_number_or(x->request, "timeout", otherwise);

	attr_add_number(args, A_TTL, seconds > 0 ? seconds * 1000 : 1);
}

static void
on_created(struct exchange *x, json_t *sb)
{
	if (x->turn_key != NULL)
		keys_note_create(
		    x->client, route_text(sb, "id"), x->turn_key, x->request);
	reply_created(x, sb);
}

/* Returns -1 with the exchange failed. */
static int
add_lapse(struct exchange *x, struct buf *args)
{
	json_t *resume = json_object_get(x->request, "autoResume");

	if (route_check(x, resume, "enabled:b") == -1)
		return (-1);
	if (is_off(x->request, "autoPauseMemory") &&
	    (!record_flag(x->request, "autoPause") ||
		record_flag(resume, "enabled")))
		exchange_fail(x, 400,
		    "autoPauseMemory: false needs autoPause, and rules out "
		    "autoResume");
	else if (is_off(x->request, "autoPauseMemory"))
		attr_add_number(args, A_EXPIRY_ACTION, EXPIRY_SAVE_COLD);
	else if (record_flag(x->request, "autoPause"))
		attr_add_number(args, A_EXPIRY_ACTION,
		    record_flag(resume, "enabled") ? EXPIRY_SLEEP :
						     EXPIRY_SAVE);
	else if (record_flag(resume, "enabled"))
		exchange_fail(x, 400, "autoResume needs autoPause");
	return (x->answered ? -1 : 0);
}

/* As at E2B, ports are public unless the request says otherwise: if they may
 * be. */
static int
wants_public(const struct exchange *x)
{
	const json_t *asked = json_object_get(
	    json_object_get(x->request, "network"), "allowPublicTraffic");
	struct attrs grants = keys_grants(x->client);

	return (json_is_boolean(asked) ? json_is_true(asked) :
					 attrs_count(&grants, A_PUBLIC) > 0);
}

static void
create_from(struct exchange *x, uint32_t key, const char *source)
{
	char *origin = xasprintf("E2B_TEMPLATE_ID=%s", source);
	struct buf args = { 0 };

	attr_add_string(&args, key, source);
	attr_add_string(&args, A_ENV, "E2B_SANDBOX=true");
	attr_add_string(&args, A_ENV, origin);
	if (json_is_boolean(json_object_get(x->request, "history")))
		attr_add_number(&args,
		    record_flag(x->request, "history") ? A_HISTORY :
							 A_NO_HISTORY,
		    1);
	if (record_flag(x->request, "noWrites"))
		attr_add_number(&args, A_NO_WRITES, 1);
	if (wants_public(x))
		attr_add_number(&args, A_PUBLIC, 1);
	route_add_number(x->request, "cpuCount", &args, A_CPUS, 1);
	route_add_number(x->request, "memoryMB", &args, A_MEMORY_SIZE, MIB);
	route_add_number(x->request, "diskSizeMB", &args, A_DISK_SIZE, MIB);
	sandbox_add_ttl(x, &args,
	    strncmp(x->path, "/v2/", 4) == 0 ? DEFAULT_TIMEOUT :
					       OLD_DEFAULT_TIMEOUT);
	if (route_add_pairs(
		x, &args, A_ENV, json_object_get(x->request, "envVars")) == 0 &&
	    route_add_pairs(x, &args, A_LABEL,
		json_object_get(x->request, "metadata")) == 0 &&
	    add_lapse(x, &args) == 0 && volumes_add_mounts(x, &args) == 0 &&
	    groups_add(x, &args, json_object_get(x->request, "network")) == 0)
		engine_ask(x, CTL_CREATE, &args, on_created);
	buf_free(&args);
	free(origin);
}

/* If it is no snapshot, it is a built template, or one that the engine refuses.
 */
static void
on_snapshots(struct exchange *x, json_t *snapshots)
{
	const char *source = route_text(x->request, "templateID");
	char text[REFERENCE_SIZE];
	struct reference ref;
	json_t *snapshot;
	size_t i;

	json_array_foreach(snapshots, i, snapshot)
		if (record_is(snapshot, "id", source) ||
		    record_is(snapshot, "name", source)) {
			create_from(x, A_SNAPSHOT, source);
			return;
		}
	create_from(x, A_TEMPLATE,
	    template_parse(&ref, source) == 0 ? template_format(text, &ref) :
						source);
}

int
sandbox_template_is_granted(const struct exchange *x, const char *template)
{
	struct attrs grants = keys_grants(x->client);

	ATTR_FOREACH(a, &grants, A_TEMPLATE)
		if (strcmp(a.value, template) == 0)
			return (1);
	return (0);
}

static void
create_anew(struct exchange *x)
{
	const char *source = route_text(x->request, "templateID");

	if (sandbox_template_is_granted(x, source))
		create_from(x, A_TEMPLATE, source);
	else if (strcmp(source, "base") == 0)
		create_from(x, A_TEMPLATE, "default");
	else
		engine_ask(x, CTL_SNAPSHOTS, &(struct buf){ 0 }, on_snapshots);
}

static void
create_once(struct exchange *x)
{
	struct buf args = { 0 };
	const char *earlier;
	int same;

	if ((earlier = keys_recall_create(
		 x->client, x->turn_key, x->request, &same)) == NULL) {
		create_anew(x);
		return;
	}
	if (!same) {
		exchange_fail(x, 409,
		    "that Idempotency-Key made sandbox %s, with other options; "
		    "use a new key",
		    earlier);
		return;
	}
	attr_add_string(&args, A_SANDBOX, earlier);
	engine_ask(x, CTL_SHOW, &args, reply_created);
}

static void
create(struct exchange *x)
{
	const char *key = exchange_field(x, "Idempotency-Key");

	if (route_text(x->request, "templateID") == NULL)
		exchange_fail(x, 400, "templateID is missing");
	else if (record_number_or(x->request, "timeout", 1) == 0)
		exchange_fail(
		    x, 400, "a new sandbox's timeout is at least 1 second");
	else if (key == NULL || *key == '\0')
		create_anew(x);
	else if (strlen(key) > IDEMPOTENCY_KEY_MAX)
		exchange_fail(x, 400, "Idempotency-Key is over %d bytes",
		    IDEMPOTENCY_KEY_MAX);
	else
		turn_take(x, key, create_once);
}

static int
is_wanted(const struct exchange *x, const json_t *sb, int64_t after)
{
	const char *states = route_text(x->params, "state");
	const char *template = route_text(x->params, "template");
	int64_t created = 0;

	if (strcmp(x->path, "/sandboxes") == 0)
		states = "running";
	form_parse_time(route_text(sb, "created"), &created);
	return (!sandbox_is_lost(sb) && created >= after &&
	    (template == NULL || strcmp(template_id(sb), template) == 0 ||
		(strcmp(template, "base") == 0 &&
		    !sandbox_template_is_granted(x, template) &&
		    record_is(sb, "template", "default"))) &&
	    (states == NULL ||
		http_list_has(
		    states, sandbox_is_paused(sb) ? "paused" : "running")));
}

static int
are_states(const char *list)
{
	return (list == NULL || strcmp(list, "running") == 0 ||
	    strcmp(list, "paused") == 0 ||
	    strcmp(list, "running,paused") == 0 ||
	    strcmp(list, "paused,running") == 0);
}

static void
on_listed(struct exchange *x, json_t *all)
{
	const char *time = route_text(x->params, "startedAfter");
	json_t *wanted, *sb;
	int64_t after = 0;
	size_t i;

	if (time != NULL && form_parse_time(time, &after) == -1) {
		exchange_fail(x, 400, "startedAfter must be as in RFC 3339");
		return;
	}
	wanted = json_array();
	json_array_foreach(all, i, sb)
		if (is_wanted(x, sb, after))
			json_array_append(wanted, sb);
	page_reply(x, wanted, listed_json);
}

/* The SDKs escape the filter's keys and values once more than a query needs. */
static int
add_filter(struct buf *args, const char *filter)
{
	json_t *pairs = form_parse_query(filter), *value;
	int rv = pairs != NULL ? 0 : -1;
	const char *key;
	char *label;

	json_object_foreach(pairs, key, value) {
		label = xasprintf("%s=%s", key, json_string_value(value));
		rv |= form_unescape(label);
		attr_add_string(args, A_LABEL, label);
		free(label);
	}
	json_decref(pairs);
	return (rv);
}

static void
list(struct exchange *x)
{
	const char *filter = route_text(x->params, "metadata");
	struct buf args = { 0 };

	if (!are_states(route_text(x->params, "state")))
		exchange_fail(x, 400, "state must be running, paused or both");
	else if (filter != NULL && add_filter(&args, filter) == -1)
		exchange_fail(
		    x, 400, "metadata must be key=value&..., escaped");
	else
		engine_ask(x, CTL_LIST, &args, on_listed);
	buf_free(&args);
}

static void
show(struct exchange *x)
{
	sandbox_reply(x, x->sandbox);
}

static void
on_destroyed(struct exchange *x, json_t *answer)
{
	keys_forget(x->client, route_text(x->sandbox, "id"));
	sandbox_reply_nothing(x, answer);
}

static void
destroy(struct exchange *x)
{
	engine_ask(x, CTL_DESTROY, &(struct buf){ 0 }, on_destroyed);
}

static void
set_ttl(struct exchange *x, answer_fn *fn)
{
	struct buf args = { 0 };

	sandbox_add_ttl(x, &args, DEFAULT_TIMEOUT);
	engine_ask(x, CTL_SET, &args, fn);
}

static void
set_timeout(struct exchange *x)
{
	if (!json_is_integer(json_object_get(x->request, "timeout")))
		exchange_fail(x, 400, "timeout is missing");
	else if (sandbox_is_paused(x->sandbox))
		route_not_found(x, "it is paused; connect to it first");
	else
		set_ttl(x, sandbox_reply_nothing);
}

/* One that spaced stopped unasked may still expire, or resume by itself. */
static int
stays_paused(const json_t *sb)
{
	return (sandbox_is_paused(sb) && route_text(sb, "expires") == NULL &&
	    (!record_is(sb, "state", "paused") ||
		route_text(sb, "reason") == NULL));
}

/* A paused sandbox is kept until it is killed. */
static void
pause_sandbox(struct exchange *x)
{
	struct buf args = { 0 };

	if (stays_paused(x->sandbox))
		exchange_fail(
		    x, 409, "sandbox %s is already paused", x->subject);
	else if (record_is(x->sandbox, "state", "failed")) {
		attr_add_number(&args, A_TTL, 0);
		engine_ask(x, CTL_SET, &args, sandbox_reply_nothing);
	} else {
		attr_add_number(&args, A_DISK, 1);
		route_add_cold(x, &args);
		attr_add_number(&args, A_TTL, 0);
		engine_ask(x, CTL_PAUSE, &args, sandbox_reply_nothing);
	}
}

static int
ends_too_soon(const struct exchange *x, const json_t *sb)
{
	const char *expires = route_text(sb, "expires");
	int64_t wanted = record_number_or(
		    x->request, "timeout", DEFAULT_TIMEOUT),
		end;

	return (expires != NULL && form_parse_time(expires, &end) == 0 &&
	    end < wall_ms() + wanted * 1000);
}

/*
 * A pause through the API saves a sandbox and takes its end away, so a resume
 * gives it one.  One that was paused in another way keeps the time that it had.
 */
static void
on_resumed(struct exchange *x, json_t *sb)
{
	if (ends_too_soon(x, sb) ||
	    (record_is(x->sandbox, "state", "saved") &&
		route_text(sb, "expires") == NULL))
		set_ttl(x, x->on_resumed);
	else
		x->on_resumed(x, sb);
}

void
sandbox_wake(struct exchange *x, answer_fn *fn)
{
	struct buf args = { 0 };

	route_add_cold(x, &args);
	x->on_resumed = fn;
	engine_ask(x, CTL_RESUME, &args, on_resumed);
}

/* To connect never brings a sandbox's end nearer. */
static void
connect_sandbox(struct exchange *x)
{
	if (sandbox_is_paused(x->sandbox))
		sandbox_wake(x, reply_created);
	else if (ends_too_soon(x, x->sandbox))
		set_ttl(x, sandbox_reply);
	else
		show(x);
}

static void
resume(struct exchange *x)
{
	if (sandbox_is_paused(x->sandbox))
		sandbox_wake(x, reply_created);
	else
		exchange_fail(
		    x, 409, "sandbox %s is already running", x->subject);
}

static void
health(struct exchange *x)
{
	exchange_reply(x, 204, NULL);
}

/* Every sandbox is secure: it has a token, whether one is asked for or not. */
#define CREATING                                                            \
	"history:b templateID:s timeout:n metadata:m envVars:m secure:b "   \
	"noWrites:b autoPause:b "                                           \
	"autoPauseMemory:b autoResume:o allow_internet_access:b network:o " \
	"groups:l volumeMounts:v cpuCount:n memoryMB:n diskSizeMB:n"
#define OF_SANDBOX ROUTE_SANDBOX, DIALECT_REST

const struct route sandbox_routes[] = {
	{ "POST", "/v2/sandboxes", create, 0, DIALECT_REST, CREATING },
	{ "POST", "/sandboxes", create, 0, DIALECT_REST, CREATING },
	{ "GET", "/v2/sandboxes", list, 0, DIALECT_REST, NULL,
	    "metadata:s state:s template:s startedAfter:s " PAGE_PARAMS },
	{ "GET", "/sandboxes", list, 0, DIALECT_REST, NULL, "metadata:s" },
	{ "GET", "/sandboxes/*", show, OF_SANDBOX },
	{ "DELETE", "/sandboxes/*", destroy, ROUTE_EVEN_FAILED | OF_SANDBOX },
	{ "POST", "/sandboxes/*/timeout", set_timeout, OF_SANDBOX,
	    "timeout:n" },
	{ "POST", "/sandboxes/*/pause", pause_sandbox, OF_SANDBOX, "memory:b" },
	{ "POST", "/v2/sandboxes/*/connect", connect_sandbox, OF_SANDBOX,
	    "timeout:n memory:b" },
	{ "POST", "/sandboxes/*/connect", connect_sandbox, OF_SANDBOX,
	    "timeout:n memory:b" },
	{ "POST", "/sandboxes/*/resume", resume, OF_SANDBOX,
	    "timeout:n memory:b" },
	{ "GET", "/health", health, ROUTE_GUEST | ROUTE_PASSIVE, DIALECT_REST },
	{ 0 },
};
