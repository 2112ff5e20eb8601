/* Answers about sandboxes and the daemon, as far as the asker may see them. */

#include <sys/socket.h>

#include <bsd/string.h>
#include <ctype.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "proto/ctl.h"
#include "proto/monitor.h"
#include "core/db.h"
#include "core/hostdisk.h"
#include "core/network.h"
#include "snapshot/accel.h"
#include "cell/call.h"
#include "cell/template.h"
#include "sandbox/quota.h"
#include "ops/ops.h"

static int
has_labels(const struct sandbox *sb, const struct attrs *args)
{
	const char *value;
	size_t len;

	ATTR_FOREACH(a, args, A_LABEL) {
		len = strcspn(a.value, "=");
		value = json_string_value(
		    json_object_getn(sb->labels, a.value, len));
		if (value == NULL || len + 1 == a.len ||
		    strcmp(value, (const char *)a.value + len + 1) != 0)
			return (0);
	}
	return (1);
}

static json_t *
listed_json(const struct sandbox *sb)
{
	json_t *value = sandbox_json(sb);

	if (sb->network != NULL)
		json_object_set_new(
		    value, "network", network_summary(sb->network));
	return (value);
}

void
list_request(struct request *r)
{
	int all = attrs_number(&r->args, A_ALL, 0) != 0;
	json_t *list = json_array();
	const struct sandbox *sb;

	TAILQ_FOREACH(sb, &sandboxes, entry)
		if (sb->created != 0 &&
		    (all ||
			(sb->state != SANDBOX_ENDED && sb->building == NULL)) &&
		    request_may_see(r, sb->client) && has_labels(sb, &r->args))
			json_array_append_new(list, listed_json(sb));
	request_reply(r, list);
}

void
show_request(struct request *r)
{
	request_reply(r, sandbox_json(r->sandbox));
}

static void
copy_data(void *arg, const char *id UNUSED, json_t *record UNUSED,
    const struct buf *data)
{
	buf_add(arg, data->data, data->len);
}

static void
on_console(void *arg, struct reply *reply)
{
	struct request *r = arg;
	const struct cell *cell = r->sandbox->cell;

	if (cell != NULL && cell->state >= CELL_ENDING)
		request_send(
		    r, CTL_OK, -1, cell->console.data, cell->console.len);
	else if (reply->error != NULL)
		request_fail(
		    r, error_wrap(reply->error, "cannot read the console"));
	else
		request_send(r, CTL_OK, -1, reply->data, reply->len);
}

void
console_request(struct request *r)
{
	struct buf kept = { 0 };

	if (r->sandbox->cell != NULL) {
		call_monitor(r->sandbox->cell, MONITOR_CONSOLE, NULL, 0,
		    CALL_WAIT, on_console, r);
		return;
	}
	db_read(CONSOLES, r->sandbox->id, copy_data, &kept);
	request_send(r, CTL_OK, -1, kept.data, kept.len);
	buf_free(&kept);
}

static json_t *
usage_json(struct usage u)
{
	return (json_pack("{sI sI sI}", "sandboxes", (json_int_t)u.sandboxes,
	    "memory", (json_int_t)u.memory, "disk", (json_int_t)u.disk));
}

static json_t *
space_json(struct space s)
{
	return (json_pack("{sI sI sI}", "size", (json_int_t)s.size, "free",
	    (json_int_t)s.free, "reserve", (json_int_t)s.reserve));
}

static json_t *
template_json(const struct template *t, const struct template_config *tc)
{
	static const char *const states[] = { "building", "ready", "failed" };
	int ready = t->state == TEMPLATE_READY;

	return (json_pack("{ss ss so si si si si so}", "name", t->name, "state",
	    states[t->state], "reason", json_text(t->reason), "pool", tc->pool,
	    "pool_max", tc->pool_max, "wanted",
	    ready ? pool_wanted(t->snapshot) : tc->pool, "standbys",
	    ready ? pool_standbys(t->snapshot) : 0, "snapshot",
	    json_text(ready ? t->snapshot->id : NULL)));
}

static int
any_is_waking(void)
{
	const struct sandbox *sb;

	TAILQ_FOREACH(sb, &sandboxes, entry)
		if ((sb->wake == WAKE_AT_START && !sandbox_is_quiet(sb)) ||
		    op_find(sb, OP_REWIND) != NULL)
			return (1);
	return (0);
}

void
status_request(struct request *r)
{
	static const char *const accels[] = { NULL, "kvm", "emulate" };
	const struct client_config *client = request_client(r);
	struct usage limits = { config->limits.sandboxes, config->limits.memory,
		config->limits.disk };
	json_t *list = json_array();
	const struct template *t;
	int ready = node_trouble() == NULL;
	json_t *status;

	for (size_t i = 0; i < config->ntemplates; i++) {
		t = template_find(config->templates[i].name);
		if (!request_may_use(r, t->name))
			continue;
		ready &= t->state == TEMPLATE_READY;
		json_array_append_new(
		    list, template_json(t, &config->templates[i]));
	}
	if (client != NULL && client->sandboxes < limits.sandboxes)
		limits.sandboxes = client->sandboxes;
	status = json_pack("{ss ss sb sb s{ss ss ss?} so so so so}", "version",
	    VERSION, "node", host.node, "ready", ready, "settled",
	    ready && pools_settled() && !any_is_waking(), "vmm", "driver",
	    host.driver, "version", host.version, "accel",
	    accel_trouble() != NULL ? "none" : accels[accel_get()], "limits",
	    usage_json(limits), "used",
	    usage_json(quota_used_by(r->is_admin ? NULL : r->client)),
	    "templates", list, "audit_error", json_text(audit_error));
	json_object_set_new(status, "accel_error", json_error(accel_trouble()));
	if (r->is_admin && cells_last_kill != NULL)
		json_object_set_new(
		    status, "seccomp_error", json_text(cells_last_kill));
	json_object_set_new(status, "space", space_json(hostdisk_measure()));
	if (config->api.listen != NULL)
		json_object_set_new(status, "api",
		    json_pack("{ss ss ss?}", "listen", config->api.listen,
			"scheme", config->api.cert != NULL ? "https" : "http",
			"domain", config->api.domain));
	if (this_node.is_clustered)
		json_object_set_new(
		    status, "cluster_error", json_error(node_trouble()));
	request_reply(r, status);
}

/* Returns the stream of those lines, or -1 with the request failed. */
static int
open_log(struct request *r, struct audit_read *query, const char *sandbox)
{
	int pair[2];

	strlcpy(query->sandbox, sandbox, sizeof(query->sandbox));
	strlcpy(
	    query->client, r->is_admin ? "" : r->client, sizeof(query->client));
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == -1) {
		request_failf(
		    r, ERROR_FAILED, "socketpair: %s", strerror(errno));
		return (-1);
	}
	audit_read(query, pair[0]);
	return (pair[1]);
}

static void
send_stream(struct request *r, int stream)
{
	struct buf body = { 0 };

	attr_add_number(&body, A_TOKEN, 0);
	request_send(r, CTL_STREAM, stream, body.data, body.len);
	buf_free(&body);
}

void
audit_request(struct request *r)
{
	const char *word = attrs_string(&r->args, A_SANDBOX);
	struct audit_read query = { attrs_number(&r->args, A_AFTER, 0),
		attrs_number(&r->args, A_FOLLOW, 0),
		attrs_number(&r->args, A_VERIFY, 0),
		attrs_number(&r->args, A_DENIED, 0) };
	const struct error *error;
	struct sandbox *sb;
	int stream;

	if (query.verify && !r->is_admin) {
		request_failf(
		    r, ERROR_DENIED, "only root may verify the audit log");
		return;
	}

	/* The log remembers ids for longer than the engine does. */
	if (word != NULL && !isdigit((unsigned char)word[0])) {
		if ((error = sandbox_lookup(r, &sb)) != NULL) {
			request_fail(r, error);
			return;
		}
		word = sb->id;
	}
	if ((stream = open_log(r, &query, word != NULL ? word : "")) != -1)
		send_stream(r, stream);
}

/* Making rules parses a guest's hosts and paths, so api must not do it. */
void
suggest_request(struct request *r)
{
	int stream, job;

	if ((stream = open_log(r, &(struct audit_read){ 0 }, r->sandbox->id)) ==
	    -1)
		return;
	job = bridge_lone_job(r->client, stream);
	close(stream);
	if (job == -1)
		request_failf(r, ERROR_BUSY, API_TOO_MANY);
	else
		send_stream(r, job);
}
