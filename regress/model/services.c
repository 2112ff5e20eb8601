/* Fakes of the audit log, the gateway, templates and the kernel. */

#include <sys/socket.h>
#include <sys/stat.h>

#include <bsd/string.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "core/audit.h"
#include "core/db.h"
#include "core/hostdisk.h"
#include "core/mask.h"
#include "core/settings.h"
#include "core/value.h"
#include "cell/gateway.h"
#include "cell/pool.h"
#include "cell/template.h"
#include "oracle.h"

enum { GATEWAY_READY = 1, GATEWAY_GRANTED };

static const char config_text[] =
    "vmm: {accel: emulate}\n"
    "limits: {memory: 64G, disk: 64G}\n"
    "templates:\n"
    "  default: {image: default, history: {keep: 2}}\n"
    "  supervised:\n"
    "    image: default\n"
    "    supervise: {checkpoint: 2s, health: check, interval: 1s, keep: 2}\n"
    "groups: {web: [{host: example.org}]}\n"
    "clients:\n"
    "  agents: {unix_group: agents, templates: [default, supervised],\n"
    "    groups: [web], volumes: 1G}\n";

int has_stopped;
static struct config *parsed;
static const char *const template_ids[] = { "100000000000", "100000000001" };
static struct template templates[TEMPLATES];

WRAPPED(config_parse);
WRAPPED(config_free);
WRAPPED(space_measure);
WRAPPED(open);
WRAPPED(close);
WRAPPED(fd_close);
WRAPPED(fcntl);
WRAPPED(fstat);
WRAPPED(read);
WRAPPED(socketpair);

/* The config is parsed once for all sequences. */
void
services_start(void)
{
	char error[CONFIG_ERROR_SIZE];

	if ((parsed = __real_config_parse(
		 "config", config_text, strlen(config_text), error)) == NULL)
		fatalx("%s", error);
	parsed->clients[0].gid = CLIENT_GID;
}

void
services_limit_disk(int is_reached)
{
	parsed->limits.disk = is_reached ? MIB : 64 * GIB;
}

struct config *
__wrap_config_parse(const char *path UNUSED, const void *text UNUSED,
    size_t len UNUSED, char error[CONFIG_ERROR_SIZE] UNUSED)
{
	return (parsed);
}

void
__wrap_config_free(struct config *c UNUSED)
{
}

/* What the parent does for an engine that has just started. */
void
services_connect(void)
{
	static const struct platform platform = { "node", .cpus = 2 };
	static const uint32_t channels[] = { ENGINE_CONTROL, ENGINE_NETD,
		ENGINE_VMMD, ENGINE_KEYD };

	has_stopped = 0;
	deliver(parent, ENGINE_HOST, 0, -1, &platform, sizeof(platform));
	deliver(parent, ENGINE_CONFIG, 0, -1, NULL, 0);
	for (size_t i = 0; i < nitems(channels); i++)
		deliver(parent, channels[i], 0, FAKE_FD, NULL, 0);
}

/* The templates' snapshots are in the database from the first, in format 1. */
void
services_make_templates(void)
{
	struct snapshot s = { .machine = { 64 * MIB, GIB, 1 }, .frozen = 1 };
	json_t *record;

	s.mounts = json_array();
	s.origin = json_pack("{ss}", "accel", "emulate");
	for (size_t i = 0; i < TEMPLATES; i++) {
		strlcpy(s.template, parsed->templates[i].name, NAME_SIZE);
		record = snapshot_record(&s);
		json_object_set_new(record, "format", json_integer(1));
		db_put(SNAPSHOTS, template_ids[i], record, NULL);
		folder_add(id_number(template_ids[i]));
	}
}

void
templates_apply(void (*settled)(void) UNUSED)
{
	for (size_t i = 0; i < TEMPLATES; i++)
		templates[i] = (struct template){ .state = TEMPLATE_READY,
			.snapshot = snapshot_hold(
			    snapshot_find(template_ids[i])) };
	pool_keep(templates[0].snapshot, world.pool, 2 * world.pool);
}

struct template *
template_find(const char *name)
{
	return (&templates[strcmp(name, "default") != 0]);
}

uint64_t
templates_memory(void)
{
	return (0);
}

const struct error *
template_vary(const struct template **found UNUSED,
    const struct shape *shape UNUSED, const char *client UNUSED,
    const struct error *refusal UNUSED)
{
	CHECK(0, "no request here asks for an image or a size");
	return (NULL);
}

const struct error *
template_from(const struct template **found UNUSED,
    const struct blueprint *plan UNUSED, const char *client UNUSED,
    const struct error *refusal UNUSED)
{
	CHECK(0, "no request here builds");
	return (NULL);
}

void
templates_forget_image(uint64_t pin UNUSED)
{
	CHECK(0, "no request here builds");
}

void
audit_write(const char *event, const char *sandbox, const char *client UNUSED,
    uid_t uid, const char *reason, json_t *details)
{
	CHECK(event != NULL, "an event has no name");
	if (sandbox != NULL && strcmp(event, "refuse") != 0)
		watch_event(event, sandbox, uid, reason, details);
	json_decref(details);
}

json_t *
audit_subject(const char *sandbox, const char *client UNUSED, uid_t uid)
{
	return (json_pack("[sI]", sandbox, (json_int_t)uid));
}

void
audit_write_then(const char *event, json_t *subject, json_t *details,
    audit_fn *fn, void *arg)
{
	audit_write(event, json_string_value(json_array_get(subject, 0)), NULL,
	    json_integer_value(json_array_get(subject, 1)), NULL, details);
	json_decref(subject);
	fn(arg, NULL);
}

void
mask_json(json_t *value, mask_fn *fn, void *arg)
{
	fn(arg, value);
}

void
audit_finish(void (*done)(void) UNUSED)
{
	TRACE("spaced has stopped");
	has_stopped = 1;
	loop_halt(1);
}

json_t *
mask_string(const char *s)
{
	return (json_string(s));
}

/* keyd, which stands for the whole gateway, sends back what it is sent. */
static int
on_gateway(void *arg UNUSED, struct msg *msg)
{
	struct cell *cell = cell_numbered(msg->id);
	uint32_t serial;

	if (cell != NULL && msg->type == GATEWAY_READY)
		cell_step_done(cell);
	else if (cell != NULL) {
		memcpy(&serial, msg->data, sizeof(serial));
		calls_granted(cell, serial);
	}
	return (0);
}

void
gateway_use_keyd(int channel, void (*committed)(void))
{
	static const struct peer_handler handlers[] = {
		{ GATEWAY_READY, BODY_NONE, NO_FD, on_gateway },
		{ GATEWAY_GRANTED, BODY_IS(uint32_t), NO_FD, on_gateway },
		{ 0 },
	};
	static const struct peer_ops ops = { "keyd", handlers };

	peer_new(channel, &ops, NULL);
	committed();
}

void
gateway_start(struct cell *cell)
{
	peer_send(keyd, GATEWAY_READY, cell->number, -1, NULL, 0);
}

void
gateway_grant(struct cell *cell, json_t *groups UNUSED, json_t *network UNUSED,
    reply_fn *fn, void *arg)
{
	uint32_t serial;

	if (fn == NULL)
		return;
	serial = call_expect_keyd(cell, CALL_WAIT, fn, arg);
	peer_send(
	    keyd, GATEWAY_GRANTED, cell->number, -1, &serial, sizeof(serial));
}

int
__wrap_space_measure(int fd UNUSED, struct space *space)
{
	*space = (struct space){ 128 * GIB,
		world.is_disk_full ? world.disk_left : 64 * GIB, GIB };
	return (0);
}

/* No descriptor is real. */
int
__wrap_socketpair(
    int domain UNUSED, int type UNUSED, int protocol UNUSED, int pair[2])
{
	pair[0] = pair[1] = FAKE_FD;
	return (0);
}

int
__wrap_fcntl(int fd, int command UNUSED, ...)
{
	return (fd);
}

int
__wrap_fstat(int fd UNUSED, struct stat *st UNUSED)
{
	return (-1);
}

ssize_t
__wrap_read(int fd UNUSED, void *buf UNUSED, size_t len UNUSED)
{
	return (0);
}

int
__wrap_close(int fd UNUSED)
{
	return (0);
}

void
__wrap_fd_close(int *fd)
{
	*fd = -1;
}
