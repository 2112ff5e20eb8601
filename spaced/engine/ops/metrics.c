/* Metrics, in the form of prometheus.h.  They tell of every client's work. */

#include "base/record.h"
#include "cell/template.h"
#include "sandbox/quota.h"
#include "ops/ops.h"

static struct requests waiting = TAILQ_HEAD_INITIALIZER(waiting);

static void
increment(json_t *counts, const char *key)
{
	json_object_set_new(
	    counts, key, json_integer(record_number(counts, key) + 1));
}

static json_t *
count_sandboxes(void)
{
	json_t *counts = json_object();
	const struct sandbox *sb;

	for (int s = SANDBOX_RUNNING; s < SANDBOX_ENDED; s++)
		json_object_set_new(
		    counts, sandbox_state_names[s], json_integer(0));
	TAILQ_FOREACH(sb, &sandboxes, entry)
		if (sb->state >= SANDBOX_RUNNING && sb->state < SANDBOX_ENDED)
			increment(counts, sandbox_state_names[sb->state]);
	return (counts);
}

/* Uses up value. */
static void
add(json_t *all, const char *name, const char *type, const char *help,
    const char *label, json_t *value)
{
	json_object_set_new(all, name,
	    json_pack("{ss ss ss* so}", "type", type, "help", help, "label",
		label, "value", value));
}

static void
add_gauge(json_t *all, const char *name, const char *help, uint64_t value)
{
	add(all, name, "gauge", help, NULL, json_integer(value));
}

static void
add_templates(json_t *all)
{
	json_t *ready = json_object(), *standbys = json_object();
	const struct template *t;
	int is_ready;

	for (size_t i = 0; i < config->ntemplates; i++) {
		t = template_find(config->templates[i].name);
		is_ready = t->state == TEMPLATE_READY;
		json_object_set_new(ready, t->name, json_integer(is_ready));
		json_object_set_new(standbys, t->name,
		    json_integer(is_ready ? pool_standbys(t->snapshot) : 0));
	}
	add(all, "spaced_template_ready", "gauge",
	    "Whether sandboxes can be made from it.", "template", ready);
	add(all, "spaced_standbys", "gauge", "VMs that wait in its pool.",
	    "template", standbys);
}

static json_t *
collect(const struct audit_verdicts *verdicts)
{
	struct usage used = quota_used();
	json_t *all = json_object();

	add(all, "spaced_starts_total", "counter",
	    "VMs wanted from a snapshot, by whether a standby was ready.",
	    "pool",
	    json_pack("{sI sI}", "hit", pool_hits, "miss", pool_misses));
	add(all, "spaced_events_total", "counter",
	    "Events of the audit log, other than egress.", "event",
	    json_incref(audit_counts));
	add(all, "spaced_egress_total", "counter", "The gateway's decisions.",
	    "verdict",
	    json_pack("{sI sI}", "allow", (json_int_t)verdicts->allowed, "deny",
		(json_int_t)verdicts->denied));
	add(all, "spaced_sandboxes", "gauge", "Sandboxes that have not ended.",
	    "state", count_sandboxes());
	add_gauge(all, "spaced_sandboxes_limit", "limits.sandboxes.",
	    config->limits.sandboxes);
	add_gauge(all, "spaced_memory_bytes",
	    "Memory given to sandboxes, used or not.", used.memory);
	add_gauge(all, "spaced_memory_limit_bytes", "limits.memory.",
	    config->limits.memory);
	add_gauge(all, "spaced_disk_bytes",
	    "Disk used by sandboxes and snapshots.", used.disk);
	add_gauge(all, "spaced_disk_limit_bytes", "limits.disk.",
	    config->limits.disk);
	add_templates(all);
	add_gauge(all, "spaced_audit_failing",
	    "Whether the audit log cannot be written, which stops egress.",
	    audit_error != NULL);
	add_gauge(all, "spaced_audit_throttled",
	    "Sandboxes that have used their share of the audit log's disk.",
	    verdicts->throttled);
	return (all);
}

static void
on_verdicts(const struct audit_verdicts *verdicts)
{
	struct request *r;

	while ((r = TAILQ_FIRST(&waiting)) != NULL) {
		TAILQ_REMOVE(&waiting, r, entry);
		request_reply(r, collect(verdicts));
	}
}

/* A request waits for the audit process, which counts the verdicts. */
void
metrics_request(struct request *r)
{
	if (!r->is_admin && !request_client(r)->metrics) {
		request_failf(r, ERROR_DENIED,
		    "permission denied: client %s lacks \"metrics: true\"",
		    r->client);
		return;
	}
	if (TAILQ_EMPTY(&waiting))
		audit_ask_verdicts(on_verdicts);
	TAILQ_INSERT_TAIL(&waiting, r, entry);
}
