/* Templates: boot once, run the setup, make a snapshot, keep its pool. */

#include <bsd/string.h>
#include <stdlib.h>
#include <string.h>

#include "base/units.h"
#include "base/util.h"
#include "proto/agent.h"
#include "proto/build.h"
#include "core/audit.h"
#include "core/mask.h"
#include "core/node.h"
#include "core/settings.h"
#include "core/value.h"
#include "snapshot/accel.h"
#include "cell/ca.h"
#include "cell/capture.h"
#include "cell/gateway.h"
#include "cell/guest.h"
#include "cell/pool.h"
#include "cell/postmortem.h"
#include "cell/template.h"

#define QUOTE_MAX      200   /* of a setup command, in a reason */
#define KVM_AGENT_WAIT 10000 /* milliseconds; a guest boots in about one */

#define BUILT_POOL_MAX	    16
#define BUILT_SETUP_TIMEOUT 660000 /* more than its ready command may take */

#define VARIANTS_MAX 16
#define RETRY_AFTER  10000 /* milliseconds, for a variant that has failed */

/* Variants are in the order of their last use. */
static TAILQ_HEAD(, template) templates = TAILQ_HEAD_INITIALIZER(templates);
static void (*on_settled)(void);
static int is_probing, probed;

struct template *
template_find(const char *name)
{
	struct template *t;

	TAILQ_FOREACH(t, &templates, entry)
		if (!t->is_variant && strcmp(t->name, name) == 0)
			break;
	return (t);
}

static const struct template_config *
config_of(const struct template *t)
{
	return (t->shape.pin != 0 ? &t->own : config_template(config, t->name));
}

static struct shape
shape_of(const struct template *t)
{
	const struct template_config *tc = config_of(t);
	struct shape own = { .sizes = { tc->cpus, tc->memory, tc->disk } };

	strlcpy(own.image, tc->image, sizeof(own.image));
	return (t->is_variant ? t->shape : own);
}

static int
has_shape(const struct template *t, const struct shape *wanted)
{
	struct shape own = shape_of(t);

	return (strcmp(own.image, wanted->image) == 0 &&
	    own.pin == wanted->pin &&
	    memcmp(own.sizes, wanted->sizes, sizeof(own.sizes)) == 0);
}

/* Drop the snapshot and builder.  Calls under way then find cell->arg NULL. */
static void
reset(struct template *t)
{
	if (t->builder != NULL) {
		cell_set_owner(t->builder, NULL, NULL);
		cell_end(t->builder, "no longer needed");
	}
	if (t->state == TEMPLATE_READY)
		pool_keep(t->snapshot, 0, 0);
	snapshot_release(t->snapshot);
	free(t->reason);
	t->builder = NULL;
	t->snapshot = NULL;
	t->reason = NULL;
	t->commands_run = 0;
	t->state = TEMPLATE_BUILDING;
}

static void
drop(struct template *t)
{
	reset(t);
	TAILQ_REMOVE(&templates, t, entry);
	strings_free(&t->own.setup);
	strings_free(&t->own.setup_groups);
	free(t);
}

static void
announce(const struct template *t)
{
	json_t *details = json_pack("{ss ss so}", "template", t->name, "state",
	    t->reason ? "failed" : "ready", "snapshot",
	    json_text(t->snapshot ? t->snapshot->id : NULL));

	if (t->is_variant) {
		json_object_update_new(details, json_sizes(t->shape.sizes));
		json_object_set_new(
		    details, "image", json_text(t->shape.image));
	}
	audit_write("template", NULL, t->shape.pin != 0 ? t->client : NULL,
	    NO_UID, t->reason, details);
	on_settled();
}

static void
log_masked(void *arg UNUSED, json_t *line)
{
	log_warnx("%s", json_string_value(line));
	json_decref(line);
}

/* The reason may quote a setup command, so it is masked for the log. */
static void
fail(struct template *t, const char *why)
{
	char *reason = printable(why, strlen(why), 2048);
	char *line = xasprintf("template %s: %s", t->name, reason);

	reset(t);
	t->state = TEMPLATE_FAILED;
	t->reason = reason;
	t->failed_at = monotonic_ms();
	mask_json(mask_string(line), log_masked, NULL);
	free(line);
	announce(t);
}

static void
become_ready(struct template *t)
{
	t->state = TEMPLATE_READY;
	pool_keep(t->snapshot, t->is_variant ? 0 : config_of(t)->pool,
	    config_of(t)->pool_max);
}

static void
on_captured(void *arg, struct reply *reply)
{
	struct cell *cell = arg;
	struct template *t = cell->arg;

	if (reply->error != NULL || !cell->snapshot->frozen) {
		cell_end(cell, "cannot save its snapshot: %s",
		    reply->error != NULL ? reply->error->text :
					   "its agent would not freeze it");
		return;
	}
	cell_set_owner(cell, NULL, NULL);
	cell_end(cell, "the template is built");
	t->builder = NULL;
	t->built = 1;
	become_ready(t);
	log_info("template %s is ready", t->name);
	announce(t);
}

/* Whatever came of the command, the guest's caches are warm now. */
static void
on_warmed(void *arg, struct reply *reply UNUSED)
{
	struct cell *cell = arg;

	if (cell->state == CELL_READY)
		capture(cell, cell->snapshot, CAPTURE_LAST, on_captured, cell);
}

/* Quote whole words only, since a part of a secret would not be masked. */
static int
quoted_len(const char *command)
{
	int len = command != NULL ? strnlen(command, QUOTE_MAX) : 0;

	while (len > 0 && command[len] != '\0' && command[len] != ' ')
		len--;
	return (len);
}

static void
run_setup(void *arg, struct reply *reply)
{
	struct cell *cell = arg;
	struct template *t = cell->arg;
	const struct template_config *tc;
	const char *last;
	char limit[UNITS_SIZE];

	if (cell->state != CELL_READY)
		return;
	tc = config_of(t);
	last = t->commands_run > 0 ? tc->setup.v[t->commands_run - 1] : NULL;
	if (last != NULL && error_is(reply->error, ERROR_TIMEOUT))
		cell_end(cell, "setup \"%.*s\" ran past setup_timeout, %s",
		    quoted_len(last), last,
		    units_format_duration(limit, tc->setup_timeout));
	else if (reply->error != NULL)
		cell_end(cell, "setup: %s", reply->error->text);
	else if (reply->status != 0)
		cell_end(cell, "setup \"%.*s\" exited with status %u",
		    quoted_len(last), last != NULL ? last : "", reply->status);
	else if (t->commands_run < tc->setup.n)
		guest_run(cell,
		    (const char *[]){
			"/bin/sh", "-c", tc->setup.v[t->commands_run++], NULL },
		    0, tc->setup_timeout, run_setup, cell);
	else
		guest_run(cell, (const char *[]){ "true", NULL }, 0, CALL_WAIT,
		    on_warmed, cell);
}

static void
on_init_started(void *arg, struct reply *reply)
{
	struct cell *cell = arg;
	char limit[UNITS_SIZE];

	if (cell->state != CELL_READY)
		return;
	if (error_is(reply->error, ERROR_TIMEOUT))
		cell_end(cell,
		    "its services took longer to start than "
		    "setup_timeout, %s",
		    units_format_duration(
			limit, config_of(cell->arg)->setup_timeout));
	else if (reply->error != NULL)
		cell_end(cell, "init: %s", reply->error->text);
	else
		run_setup(cell, reply);
}

static void
start_init(void *arg, struct reply *reply)
{
	struct cell *cell = arg;

	if (cell->state != CELL_READY)
		return;
	if (error_is(reply->error, ERROR_VM))
		cell_end(cell,
		    "the guest's agent is too old to run systemd; run spaceimg "
		    "kernel, and then spacectl reload");
	else
		call_agent(cell, AGENT_INIT, NULL,
		    config_of(cell->arg)->setup_timeout, on_init_started, cell);
}

/* AGENT_GROWS tells the agents that know AGENT_INIT from those of 0.1.0. */
static void
on_builder_claimed(void *arg, struct reply *reply)
{
	struct cell *cell = arg;

	if (cell->state == CELL_READY && reply->error == NULL &&
	    config_of(cell->arg)->has_systemd)
		call_agent(
		    cell, AGENT_GROWS, NULL, CALL_WAIT, start_init, cell);
	else
		run_setup(cell, reply);
}

static void
on_builder_ready(void *arg, struct cell *cell)
{
	struct template *t = arg;
	json_t *groups = json_object_get(t->snapshot->recipe, "groups");
	struct buf env = { 0 }, placeholders = { 0 };

	/* Without a setup, the snapshot must not depend on the environment. */
	if (config_of(t)->setup.n > 0)
		env_merge_strings(&env, &config_of(t)->env);
	gateway_add_placeholders(&placeholders, groups, &env);
	env_merge(&env, &(struct attrs){ placeholders.data, placeholders.len });
	buf_free(&placeholders);
	gateway_claim(cell, t->snapshot->id,
	    t->shape.pin != 0 ? t->client : NULL, NO_UID);
	gateway_grant(cell, groups, NULL, NULL, NULL);
	guest_claim(cell, t->snapshot->id, "template", &env, 0,
	    on_builder_claimed, cell);
	buf_free(&env);
}

static void
on_builder_ended(void *arg, struct cell *cell)
{
	struct template *t = arg;
	char *line = postmortem_last_line(&cell->console);
	int quote = t->commands_run > 0 && !cell->vmm_exited && *line != '\0';
	char *why = xasprintf(
	    "%s%s%s", cell->reason, quote ? ": " : "", quote ? line : "");

	fail(t, why);
	free(why);
	free(line);
}

static const struct cell_owner builder_owner = { on_builder_ready,
	on_builder_ended };

/* Fill in a template's machine.  Returns why a file is missing, or NULL. */
static const char *
describe(const struct template *t, struct machine *m)
{
	const struct template_config *tc = config_of(t);
	const struct shape shape = shape_of(t);
	const struct pin built = { shape.pin };
	const struct pin *pins[3 + VOLUMES_MAX] = {
		shape.pin != 0 ? &built :
				 settings_pin(shape.image, PIN_IMAGE_TYPE),
		settings_pin(PIN_KERNEL, ""),
		settings_pin(PIN_INITRAMFS, ""),
	};

	*m = (struct machine){ shape.sizes[SIZE_MEMORY], shape.sizes[SIZE_DISK],
		shape.sizes[SIZE_CPUS], accel_get(), pins[1]->number,
		pins[2]->number, pins[0]->number, tc->nvolumes,
		.drops_flushes = !tc->durable };
	for (size_t i = 0; i < tc->nvolumes; i++) {
		pins[3 + i] = settings_pin(
		    tc->volumes[i].image, PIN_IMAGE_TYPE);
		m->volumes[i] = pins[3 + i]->number;
	}
	for (size_t i = 0; i < 3 + tc->nvolumes; i++)
		if (pins[i]->number == 0)
			return (pins[i]->reason);
	return (NULL);
}

static struct snapshot *
plan(const struct template_config *tc, const struct machine *m)
{
	json_t *mounts = json_array();
	struct snapshot *s;

	for (size_t i = 0; i < tc->nvolumes; i++)
		json_array_append_new(mounts, json_string(tc->volumes[i].path));
	s = snapshot_new(tc->name, m, mounts);
	json_decref(mounts);
	s->recipe = json_pack("{so so so so ss}", "setup",
	    json_strings(&tc->setup), "env",
	    tc->setup.n > 0 ? json_strings(&tc->env) : json_array(), "groups",
	    json_strings(&tc->setup_groups), "ca", json_hex(gateway_ca.hash),
	    "kernel_options", config->vmm.kernel_options);

	/* Firecracker fixes at boot whether a drive is flushed. */
	json_object_set_new(s->recipe, "durable", json_boolean(tc->durable));

	if (tc->has_systemd)
		json_object_set_new(s->recipe, "init", json_string("systemd"));

	/* Another host kernel may refuse a register that this kernel saves. */
	if (m->accel == ACCEL_KVM)
		json_object_set_new(s->recipe, "host", json_text(host.kernel));
	return (s);
}

static int
is_as_planned(const struct snapshot *s, const struct snapshot *planned)
{
	return (s->kind == SNAPSHOT_TEMPLATE && (s->frozen || !s->published) &&
	    strcmp(s->template, planned->template) == 0 &&
	    memcmp(&s->machine, &planned->machine, sizeof(s->machine)) == 0 &&
	    json_equal(s->mounts, planned->mounts) &&
	    json_equal(s->origin, planned->origin) &&
	    json_equal(s->recipe, planned->recipe));
}

static void
build(struct template *t, struct snapshot *planned)
{
	t->snapshot = planned;
	strlcpy(planned->client, t->client, sizeof(planned->client));
	strlcpy(planned->image, shape_of(t).image, sizeof(planned->image));
	if ((t->builder = cell_start(planned, CELL_FRESH, 0)) == NULL) {
		fail(t, "spaced can start no more VMs");
		return;
	}
	cell_set_owner(t->builder, &builder_owner, t);
	log_info("building template %s", t->name);
}

/* A guest that said why it gave up did boot, so KVM is not to blame. */
static void
on_probed(void *arg UNUSED, struct cell *cell)
{
	if (cell->state == CELL_READY)
		accel_note_success();
	else if (!cell->vmm_exited || !postmortem_guest_gave_up(&cell->console))
		accel_note_failure(cell->reason);
	cell_set_owner(cell, NULL, NULL);
	cell_end(cell, "it has shown that it boots");
	is_probing = 0;
	probed = 1;
	if (!this_node.is_stopping)
		templates_apply(on_settled);
	probed = 0;
}

static void
probe_kvm(struct machine machine)
{
	static const struct cell_owner owner = { on_probed, on_probed };
	struct snapshot *blank;
	struct cell *cell;

	if (is_probing)
		return;
	accel_note_failure(NULL);
	log_info("trying whether KVM boots a guest");
	machine.accel = ACCEL_KVM;
	machine.nvolumes = 0;
	blank = snapshot_new("", &machine, NULL);
	if ((cell = cell_start(blank, CELL_FRESH, 0)) != NULL) {
		is_probing = 1;
		cell_set_owner(cell, &owner, NULL);
		cell->agent_wait = KVM_AGENT_WAIT;
	}
	snapshot_release(blank);
}

static void
update(struct template *t, int may_reuse)
{
	struct snapshot *planned, *s;
	struct machine m;
	const char *why;

	if ((why = describe(t, &m)) != NULL) {
		fail(t, why);
		return;
	}
	if (m.accel == ACCEL_AUTO && !probed && host.has_kvm) {
		reset(t);
		probe_kvm(m);
		return;
	}
	if (accel_trouble() != NULL) {
		fail(t, accel_trouble()->text);
		return;
	}
	m.accel = accel_wanted();

	planned = plan(config_of(t), &m);
	TAILQ_FOREACH_REVERSE(s, &snapshots, snapshots, entry)
		if (may_reuse && (s->published || s == t->snapshot) &&
		    is_as_planned(s, planned))
			break;
	if (s == NULL) {
		reset(t);
		build(t, planned);
		return;
	}

	/* A record of 0.1.0 does not name its image. */
	strlcpy(s->image, shape_of(t).image, sizeof(s->image));
	if (s != t->snapshot) {
		snapshot_hold(s);
		reset(t);
		t->snapshot = s;
	}
	if (s->published)
		become_ready(t);
	snapshot_release(planned);
}

/* The snapshot may be damaged, or its VMM replaced, so rebuild it once. */
void
template_pool_failed(struct snapshot *s, const char *why)
{
	struct template *t;

	TAILQ_FOREACH(t, &templates, entry)
		if (t->snapshot == s)
			break;
	if (t == NULL)
		return;
	json_object_clear(s->recipe);
	snapshot_publish(s);
	if (t->built)
		fail(t, why);
	else
		update(t, 0);
}

static struct template *
add(const char *name)
{
	struct template *t = xcalloc(1, sizeof(*t));

	strlcpy(t->name, name, sizeof(t->name));
	TAILQ_INSERT_TAIL(&templates, t, entry);
	return (t);
}

static struct template *
add_variant(const char *name, const struct shape *shape, const char *client)
{
	struct template *t = add(name);

	t->is_variant = 1;
	t->shape = *shape;
	strlcpy(t->client, client, sizeof(t->client));
	return (t);
}

static int
is_building_variant(const struct template *t)
{
	return (t->is_variant && t->state == TEMPLATE_BUILDING);
}

uint64_t
templates_memory(void)
{
	const struct template *t;
	uint64_t memory = 0;

	TAILQ_FOREACH(t, &templates, entry)
		if (is_building_variant(t))
			memory += t->shape.sizes[SIZE_MEMORY];
	return (memory);
}

/*
 * The variant that the client's next must wait for; or NULL, with room made.
 * With no client it waits for none.
 */
static struct template *
take_turn(const char *client)
{
	struct template *t, *oldest = NULL, *building = NULL;
	size_t count = 0;

	TAILQ_FOREACH(t, &templates, entry) {
		count += t->is_variant;
		if (is_building_variant(t) && client != NULL &&
		    strcmp(t->client, client) == 0)
			return (t);
		if (is_building_variant(t))
			building = t;
		else if (t->is_variant && oldest == NULL)
			oldest = t;
	}
	if (count < VARIANTS_MAX)
		return (NULL);
	if (oldest == NULL)
		return (client != NULL ? building : NULL);
	drop(oldest);
	return (NULL);
}

/* Finding a variant counts as a use of it. */
static struct template *
find_variant(const char *name, const struct shape *shape)
{
	struct template *t;

	TAILQ_FOREACH(t, &templates, entry)
		if (strcmp(t->name, name) == 0 && has_shape(t, shape))
			break;
	if (t == NULL)
		return (NULL);
	if (t->state == TEMPLATE_FAILED &&
	    monotonic_ms() - t->failed_at > RETRY_AFTER) {
		drop(t);
		return (NULL);
	}
	TAILQ_REMOVE(&templates, t, entry);
	TAILQ_INSERT_TAIL(&templates, t, entry);
	return (t);
}

const struct error *
template_vary(const struct template **found, const struct shape *shape,
    const char *client, const struct error *refusal)
{
	struct template *t;

	if (has_shape(*found, shape))
		return (NULL);
	if ((t = find_variant((*found)->name, shape)) == NULL &&
	    refusal != NULL)
		return (refusal);
	if (t == NULL && (t = take_turn(client)) == NULL) {
		update(t = add_variant((*found)->name, shape, client), 1);
		pools_review();
	}
	*found = t;
	return (NULL);
}

static struct template *
add_built(const struct blueprint *plan, const char *client)
{
	struct template *t = add_variant(plan->name, &plan->shape, client);
	json_t *group;
	size_t i;

	t->own = (struct template_config){ t->name, .image = t->shape.image,
		.pool_max = BUILT_POOL_MAX, .durable = 1,
		.setup_timeout = BUILT_SETUP_TIMEOUT };
	if (plan->has_setup)
		strings_add(&t->own.setup, xstrdup(BUILT_SETUP));
	json_array_foreach(plan->groups, i, group)
		strings_add(
		    &t->own.setup_groups, xstrdup(json_string_value(group)));
	return (t);
}

static int is_outdated(const struct template *);

static int
needs_boot(const struct blueprint *plan, const char *client)
{
	struct template *t = add_built(plan, client);
	int needs;

	t->snapshot = snapshot_hold(plan->snapshot);
	needs = is_outdated(t);
	drop(t);
	return (needs);
}

const struct error *
template_from(const struct template **found, const struct blueprint *plan,
    const char *client, const struct error *refusal)
{
	struct template *t;

	if ((t = find_variant(plan->name, &plan->shape)) == NULL &&
	    refusal != NULL)
		return (refusal);
	if (t == NULL &&
	    (t = take_turn(
		 !plan->is_new && needs_boot(plan, client) ? client : NULL)) ==
		NULL) {
		update(t = add_built(plan, client), 1);
		pools_review();
	}
	*found = t;
	return (NULL);
}

void
templates_forget_image(uint64_t pin)
{
	struct template *t, *next;

	TAILQ_FOREACH_SAFE(t, &templates, entry, next)
		if (pin != 0 && t->shape.pin == pin) {
			drop(t);
			on_settled();
		}
}

/* A variant that a reload has outdated is built again only when asked for. */
static int
is_outdated(const struct template *t)
{
	struct snapshot *planned;
	struct machine m;
	int is_same;

	if (t->snapshot == NULL || describe(t, &m) != NULL ||
	    (t->shape.pin == 0 && has_shape(template_find(t->name), &t->shape)))
		return (1);
	m.accel = accel_wanted();
	is_same = is_as_planned(t->snapshot, planned = plan(config_of(t), &m));
	snapshot_release(planned);
	return (!is_same);
}

/*
 * At a start, take up the newest variants of the last run.  Their snapshots
 * name the client that asked, as those of the config's templates do not.
 */
static void
recall_variants(void)
{
	struct snapshot *s;
	struct template *t;
	struct shape shape;
	size_t count = 0;

	TAILQ_FOREACH_REVERSE(s, &snapshots, snapshots, entry) {
		shape = (struct shape){ .sizes = { s->machine.cpus,
					    s->machine.memory,
					    s->machine.disk } };
		strlcpy(shape.image, s->image, sizeof(shape.image));
		if (!s->is_settling || s->kind != SNAPSHOT_TEMPLATE ||
		    s->client[0] == '\0' || count == VARIANTS_MAX ||
		    template_find(s->template) == NULL ||
		    find_variant(s->template, &shape) != NULL)
			continue;
		t = add_variant(s->template, &shape, s->client);
		t->snapshot = snapshot_hold(s);
		if (is_outdated(t)) {
			drop(t);
			continue;
		}
		TAILQ_REMOVE(&templates, t, entry);
		TAILQ_INSERT_HEAD(&templates, t, entry);
		count++;
	}
}

void
templates_apply(void (*settled)(void))
{
	struct template *t, *next;

	on_settled = settled;
	TAILQ_FOREACH_SAFE(t, &templates, entry, next)
		if (config_template(config, t->name) == NULL ||
		    (t->is_variant && is_outdated(t)))
			drop(t);
	for (size_t i = 0; i < config->ntemplates; i++)
		if (template_find(config->templates[i].name) == NULL)
			add(config->templates[i].name);
	recall_variants();
	TAILQ_FOREACH(t, &templates, entry)
		update(t, 1);
	on_settled();
}

void
templates_stop(void)
{
	struct template *t;

	TAILQ_FOREACH(t, &templates, entry)
		reset(t);
}
