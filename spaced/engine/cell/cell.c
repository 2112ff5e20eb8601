/* Starting, adopting and ending cells.  netd and vmmd are trusted. */

#include <bsd/string.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "config/vmm.h"
#include "confine/uids.h"
#include "ipc/loop.h"
#include "proto/agent.h"
#include "proto/monitor.h"
#include "proto/netd.h"
#include "core/node.h"
#include "core/settings.h"
#include "core/value.h"
#include "core/vmmd.h"
#include "snapshot/accel.h"
#include "snapshot/attachment.h"
#include "snapshot/folder.h"
#include "cell/cell.h"
#include "cell/drive.h"
#include "cell/gateway.h"
#include "cell/postmortem.h"
#include "cell/prepare.h"
#include "cell/trim.h"

#define BOOT_WAIT   300000 /* milliseconds, on a busy emulator */
#define FINISH_WAIT 2000
#define HALT_WAIT   5000

char *cells_last_kill;

static struct cell *cells[CELLS_MAX];
static size_t ncells;
static void (*on_scanned)(void), (*on_measured)(void), (*on_finished)(void);

void
cell_tell_vmmd(
    struct cell *cell, uint32_t type, int fd, const void *data, size_t len)
{
	peer_send(peers.vmmd, type, cell->number, fd, data, len);
}

struct cell *
cell_numbered(unsigned int number)
{
	return (number < CELLS_MAX ? cells[number] : NULL);
}

static struct cell *
allocate(unsigned int number)
{
	struct cell *cell = xcalloc(1, sizeof(*cell));

	cell->number = number;
	TAILQ_INIT(&cell->calls);
	ncells++;
	return (cells[number] = cell);
}

static void
free_cell(struct cell *cell)
{
	cells[cell->number] = NULL;
	if (cell->owner != NULL && cell->owner->gone != NULL)
		cell->owner->gone(cell->arg, cell);
	for (size_t drive = 0; drive < CELL_DRIVES; drive++)
		layer_release(cell->former_bases[drive]);
	for (size_t i = 0; i < VOLUMES_MAX; i++)
		layer_release(cell->attached[i]);
	layer_release(cell->base);
	snapshot_release(cell->snapshot);
	peer_free(cell->bridge);
	json_decref(cell->origin);
	buf_free(&cell->console);
	free(cell->damage);
	free(cell->killed);
	free(cell->reason);
	free(cell);
	if (--ncells == 0 && on_finished != NULL)
		peer_send(peers.vmmd, VMMD_FINISH, 0, -1, NULL, 0);
}

void
cell_set_owner(struct cell *cell, const struct cell_owner *owner, void *arg)
{
	cell->owner = owner;
	cell->arg = arg;
}

void
cell_raise_priority(struct cell *cell)
{
	if (cell->background && cell->in_vmmd && cell->state != CELL_ENDED)
		cell_tell_vmmd(cell, VMMD_HURRY, -1, NULL, 0);
	cell->background = 0;
}

static void
on_final_console(void *arg, struct reply *reply)
{
	struct cell *cell = arg;
	char *reason;

	if (reply->error == NULL)
		buf_add(&cell->console, reply->data, reply->len);
	if (cell->vmm_exited && !cell->vmm_was_killed) {
		cell->has_rebooted = postmortem_is_reboot(
		    cell->reason, &cell->console);
		reason = postmortem(cell->reason, &cell->console);
		free(cell->reason);
		cell->reason = reason;
	}
	log_debug("cell %u: %s", cell->number, cell->reason);
	calls_fail(cell);
	drives_stop(cell);

	/* At idle priority, the cell's processes could be slow to die. */
	cell_raise_priority(cell);
	cell->state = CELL_ENDED;
	if (cell->owner != NULL && cell->owner->ended != NULL)
		cell->owner->ended(cell->arg, cell);
	if (cell->keep_as != 0)
		cell_tell_vmmd(
		    cell, VMMD_KEEP, -1, &cell->keep_as, sizeof(cell->keep_as));
	else if (cell->in_vmmd)
		cell_tell_vmmd(cell, VMMD_DESTROY, -1, NULL, 0);
	else if (!cell->in_netd)
		free_cell(cell);
}

static void
on_ending(int fd UNUSED, short what UNUSED, void *arg)
{
	struct cell *cell = arg;

	loop_free(&cell->ending);
	gateway_stop(cell);
	if (cell->monitor != NULL)
		call_monitor(cell, MONITOR_FINISH, NULL, 0, FINISH_WAIT,
		    on_final_console, cell);
	else
		on_final_console(cell, &(struct reply){ 0 });
}

void
cell_end(struct cell *cell, const char *fmt, ...)
{
	char text[1024];
	va_list ap;

	if (cell->state >= CELL_ENDING)
		return;
	va_start(ap, fmt);
	vsnprintf(text, sizeof(text), fmt, ap);
	va_end(ap);
	cell->reason = printable(text, strlen(text), sizeof(text));
	cell->state = CELL_ENDING;
	cell->ending = loop_timer(on_ending, cell);
	loop_add(cell->ending, 0);
}

void
cell_retire(struct cell *cell, int64_t delay, const char *reason)
{
	if (cell->state != CELL_READY)
		delay = 0;
	cell_end(cell, "%s", reason);
	if (delay == 0)
		return;
	gateway_stop(cell);
	cell_tell_vmmd(cell, VMMD_STILL, -1, NULL, 0);
	loop_add(cell->ending, delay);
}

static void
on_stalled(struct cell *cell)
{
	/* A paused VM retries its write when resumed, and may stall then. */
	if (cell->state >= CELL_ENDING || cell->paused || cell->is_held)
		return;
	if (cell->owner != NULL && cell->owner->stalled != NULL)
		cell->owner->stalled(cell->arg, cell);
	else
		cell_end(cell, "the host's disk is full");
}

static void
on_pinged(void *arg, struct reply *reply)
{
	struct cell *cell = arg;

	cell->is_pinged = 0;
	if (reply->error != NULL && !error_is(reply->error, ERROR_HELPER) &&
	    !cell->paused)
		cell_end(cell, "the guest powered off");
}

/* Any program can print that the guest has halted, so the agent is asked. */
int
cell_monitor_event(void *arg, struct msg *msg)
{
	struct cell *cell = arg;

	if (msg->type == MONITOR_STALLED)
		on_stalled(cell);
	else if (cell->state == CELL_READY && !cell->is_pinged) {
		cell->is_pinged = 1;
		call_agent(cell, AGENT_PING, NULL, HALT_WAIT, on_pinged, cell);
	}
	return (0);
}

/* The steps of a start, last step first.  Each checks the previous result. */

static int
failed(struct cell *cell, const struct reply *reply, const char *what)
{
	if (reply->error != NULL)
		cell_end(cell, "cannot %s: %s", what, reply->error->text);
	return (reply->error != NULL);
}

void
cell_step_done(struct cell *cell)
{
	if (cell->state != CELL_STARTING || --cell->steps_left > 0)
		return;
	cell->state = CELL_READY;
	if (cell->owner != NULL && cell->owner->ready != NULL)
		cell->owner->ready(cell->arg, cell);
}

/*
 * Describe the nth of the template's volumes and then the attachments.  Returns
 * the agent's operation that mounts it, or 0 if there are no more.
 */
static uint32_t
describe_mount(struct buf *mount, const struct snapshot *s, size_t n)
{
	const char *path = json_string_value(json_array_get(s->mounts, n));
	const json_t *a = json_array_get(
	    s->attachments, n - s->machine.nvolumes);

	if (path == NULL && a == NULL)
		return (0);
	attr_add_number(mount, A_INDEX, n);
	attr_add_string(
	    mount, A_PATH, a != NULL ? record_text(a, "path") : path);
	if (a == NULL)
		return (AGENT_MOUNT);
	attr_add_string(mount, A_USER, record_text(a, "user"));
	if (record_flag(a, "read_only"))
		attr_add_number(mount, A_READ_ONLY, 1);
	return (AGENT_MOUNT_DISK);
}

static void
on_agent_up(void *arg, struct reply *reply)
{
	struct cell *cell = arg;
	struct buf mount = { 0 };
	uint32_t operation;

	if (failed(
		cell, reply, cell->mounted ? "mount a volume" : "start the VM"))
		return;
	if (cell->mode != CELL_RESTORE && !cell->machine.is_inspector &&
	    (operation = describe_mount(
		 &mount, cell->snapshot, cell->mounted++)) != 0) {
		call_agent(
		    cell, operation, &mount, BOOT_WAIT, on_agent_up, cell);
		return;
	}
	cell_step_done(cell);
}

static void
on_grown(void *arg, struct reply *reply)
{
	if (error_is(reply->error, ERROR_VM))
		cell_end(arg,
		    "the guest's agent is too old to grow a disk or mount a "
		    "volume; run spaceimg kernel, and then spacectl reload");
	else
		on_agent_up(arg, reply);
}

static void
ask_if_grown(void *arg, struct reply *reply)
{
	if (!failed(arg, reply, "start the VM"))
		call_agent(arg, AGENT_GROWS, NULL, CALL_WAIT, on_grown, arg);
}

/* If the start fails, wait for the VMM to exit: its message says more. */
static void
on_running(void *arg, struct reply *reply)
{
	struct cell *cell = arg;

	if (cell->state != CELL_STARTING)
		return;
	if ((cell->awaits_vmm_exit = failed(cell, reply, "start the VM")))
		loop_add(cell->ending, FINISH_WAIT);
	else
		call_agent(cell, AGENT_PING, NULL, cell->agent_wait,
		    cell->snapshot->has_grown ||
			    (cell->mode != CELL_RESTORE &&
				cell->machine.nattached > 0) ?
			ask_if_grown :
			on_agent_up,
		    cell);
}

/*
 * A sandbox's record must never name a cell whose disk a power cut could leave
 * with no files.  So a cell is ready only once its files are synced.
 */
static int
must_persist(const struct cell *cell)
{
	return (cell->mode != CELL_FRESH &&
	    (!cell->machine.drops_flushes || cell->machine.nattached > 0));
}

int
cell_is_paged(const struct cell *cell)
{
	return (cell->mode == CELL_RESTORE &&
	    layer_depth(cell->snapshot->layer, PART_MEMORY) > 1);
}

static void
on_namespace(struct cell *cell, struct msg *msg)
{
	struct monitor_start start = { cell->machine,
		cell->mode == CELL_RESTORE, config->vmm.disk_rate,
		config->vmm.network_rate };
	struct vmmd_create create;

	cell->in_netd = 0;
	if (msg->type == NETD_FAILED)
		cell_end(cell, "cannot make the VM's network: %.*s",
		    (int)msg->len, (const char *)msg->data);
	if (cell->state != CELL_STARTING) {
		if (cell->state == CELL_ENDED)
			free_cell(cell);
		return;
	}

	create = (struct vmmd_create){ cell->machine, cell->serial,
		cell->mode == CELL_RESTORE ? id_number(cell->base->id) : 0,
		cell->background, cell_is_paged(cell) };
	cell_tell_vmmd(cell, VMMD_CREATE, msg->fd, &create, sizeof(create));
	msg->fd = -1;
	cell->in_vmmd = 1;

	/* The VMM waits at its first use of a drive until that has layers. */
	drives_start(cell);
	calls_start_monitor(cell);
	memcpy(start.kernel_options, config->vmm.kernel_options,
	    sizeof(start.kernel_options));
	call_monitor(cell, MONITOR_START, &start, sizeof(start), BOOT_WAIT,
	    on_running, cell);
	if (must_persist(cell))
		cell_tell_vmmd(cell, VMMD_PERSIST, -1, NULL, 0);
	gateway_start(cell);
}

static void
on_prepared(void *arg, struct reply *reply)
{
	struct cell *cell = arg;

	if (reply->error != NULL) {
		cell_end(cell, "%s", reply->error->text);
		return;
	}
	cell->base = layer_use(cell->snapshot->layer);
	for (size_t i = 0; i < cell->machine.nattached; i++)
		cell->attached[i] = layer_use(
		    attachment_base(cell->snapshot, i));
	cell->in_netd = 1;
	peer_send(peers.netd, NETD_CREATE, cell->number, -1, NULL, 0);
}

/* Each that is prepared leads here again. */
static void
prepare_attachments(void *arg, struct reply *reply)
{
	struct cell *cell = arg;
	struct snapshot *s;

	while (
	    reply->error == NULL && cell->prepared < cell->machine.nattached) {
		s = cell->snapshot->contents[cell->prepared++];
		if (s != NULL && prepare_is_needed(s, PREPARE_DISK)) {
			prepare(s, PREPARE_DISK, call_redeem,
			    call_ticket(cell, prepare_attachments, cell));
			return;
		}
	}
	on_prepared(cell, reply);
}

static void
prepare_snapshot(struct cell *cell)
{
	int flags = PREPARE_VERIFY | PREPARE_DISK |
	    (cell->mode == CELL_RESTORE ? PREPARE_MEMORY : 0);
	struct snapshot *s = cell->snapshot;
	const struct error *error;

	if (cell->mode == CELL_FRESH)
		error = NULL;
	else if ((error = folder_inspect(s, cell->mode == CELL_COLD)) == NULL &&
	    prepare_is_needed(s, flags)) {
		prepare(s, flags, call_redeem,
		    call_ticket(cell, prepare_attachments, cell));
		return;
	}
	prepare_attachments(cell, &(struct reply){ error });
}

/* A VMM that could not be driven has more to say than the monitor had. */
static void
on_vmm_exit(struct cell *cell, const struct msg *msg)
{
	if (cell->state < CELL_ENDING)
		cell_end(cell, "its VMM has gone");
	else if (cell->ending == NULL || !cell->awaits_vmm_exit)
		return;
	free(cell->reason);
	cell->reason = printable(msg->data, msg->len, msg->len * 4);
	cell->vmm_exited = 1;
	cell->vmm_was_killed = msg->type == VMMD_VMM_KILLED;
	loop_add(cell->ending, 0);
}

/* A cell may have been freed since its gateway asked netd for listeners. */
static int
on_netd(void *arg UNUSED, struct msg *msg)
{
	struct cell *cell = cell_numbered(msg->id);

	if (cell != NULL && cell->in_netd)
		on_namespace(cell, msg);
	else if (msg->type == NETD_NAMESPACE)
		return (-1);
	else if (cell != NULL)
		gateway_from_netd(cell, msg);
	return (0);
}

/*
 * The cell takes over the reference to origin.  A restored VM must have the
 * devices that were saved, but one that boots gets them all.
 */
static void
set_origin(struct cell *cell, json_t *origin)
{
	const char *driver = record_text(origin, "driver");

	cell->origin = origin;
	cell->machine.accel = snapshot_origin_accel(origin);
	if (cell->mode != CELL_RESTORE)
		cell->machine.lacks_balloon = 0;
	cell->driver = strcmp(driver, vmm_name(DRIVER_FIRECRACKER)) == 0 ?
	    DRIVER_FIRECRACKER :
	    DRIVER_QEMU;
}

struct cell *
cell_start(struct snapshot *snapshot, enum cell_mode mode, int background)
{
	static unsigned int number;
	struct cell *cell;

	if (ncells == CELLS_MAX || on_finished != NULL)
		return (NULL);

	/* Numbers rotate, so that a cell's uids are not soon reused. */
	while (cells[number] != NULL)
		number = (number + 1) % CELLS_MAX;
	cell = allocate(number);
	number = (number + 1) % CELLS_MAX;
	cell->serial = token_make();
	cell->snapshot = snapshot_hold(snapshot);
	cell->mode = mode;
	cell->machine = snapshot->machine;
	if (mode == CELL_COLD)
		cell->machine.accel = accel_wanted();
	set_origin(cell, snapshot_origin(cell->machine.accel));
	cell->frozen = mode == CELL_RESTORE && snapshot->frozen;
	cell->has_drive = 1;
	cell->background = background;
	cell->agent_wait = mode == CELL_RESTORE ? 2 * CALL_WAIT : BOOT_WAIT;
	cell->steps_left = 2 + must_persist(cell);
	cell->ca = mode == CELL_RESTORE ? snapshot->ca : 0;
	cell->ca_in_doubt = mode == CELL_RESTORE && snapshot->ca_in_doubt;
	prepare_snapshot(cell);
	return (cell);
}

static int
on_found(void *arg UNUSED, struct msg *msg)
{
	struct vmmd_found found;
	struct cell *cell;

	if (msg->id >= CELLS_MAX || cells[msg->id] != NULL)
		return (-1);
	cell = allocate(msg->id);
	memcpy(&found, msg->data, sizeof(found));
	cell->serial = found.serial;
	cell->vmm_exited = !found.has_vmm;
	cell->state = CELL_READY;
	cell->in_vmmd = 1;
	return (0);
}

struct cell *
cell_adopt(json_t *record)
{
	struct snapshot *snapshot = snapshot_find(
	    record_text(record, "snapshot"));
	uint64_t serial = record_hex(record, "serial");
	json_t *origin = json_object_get(record, "origin");
	struct cell *cell;

	if (snapshot == NULL || serial == 0 || !json_is_object(origin))
		return (NULL);
	for (size_t n = 0; n < CELLS_MAX; n++) {
		if ((cell = cells[n]) == NULL || cell->serial != serial ||
		    cell->snapshot != NULL)
			continue;
		cell->snapshot = snapshot_hold(snapshot);
		cell->mode = record_flag(record, "cold") ? CELL_COLD :
							   CELL_RESTORE;
		cell->machine = snapshot->machine;
		set_origin(cell, json_incref(origin));
		cell->frozen = record_flag(record, "frozen");
		cell->ca = record_hex(record, "ca");
		cell->save_in_doubt = cell->ca_in_doubt = 1;
		cell->has_drive = record_flag(record, "drive");
		if (cell_adopt_bases(cell, record) == -1)
			cell_end(cell, "the record of a volume is damaged");
		if (cell->vmm_exited)
			cell_end(
			    cell, "its VM ended while spaced was not running");
		else if (cell->base == NULL)
			cell_end(
			    cell, "its VM is of an earlier release of spaced");
		if (cell->state == CELL_READY) {
			drives_start(cell);
			calls_start_monitor(cell);
			gateway_start(cell);
		}
		return (cell);
	}
	return (NULL);
}

void
cells_end_unowned(void)
{
	for (size_t n = 0; n < CELLS_MAX; n++)
		if (cells[n] != NULL && cells[n]->owner == NULL)
			cell_end(cells[n], "left over from an earlier run");
}

int
cells_are_left_over(void)
{
	for (size_t n = 0; n < CELLS_MAX; n++)
		if (cells[n] != NULL && cells[n]->snapshot == NULL)
			return (1);
	return (0);
}

void
cells_finish(void (*done)(void))
{
	on_finished = done;
	for (size_t n = 0; n < CELLS_MAX; n++)
		if (cells[n] != NULL)
			cell_end(cells[n], "spaced was stopped");
	prepare_stop();
	trim_stop();
	if (ncells == 0)
		peer_send(peers.vmmd, VMMD_FINISH, 0, -1, NULL, 0);
}

void
cells_measure(void (*done)(void))
{
	on_measured = done;
	peer_send(peers.vmmd, VMMD_MEASURE, 0, -1, NULL, 0);
}

static int
on_usage(void *arg UNUSED, struct msg *msg)
{
	struct vmmd_usage u;
	struct cell *cell;

	snapshots_apportion();
	for (size_t at = 0; at + sizeof(u) <= msg->len; at += sizeof(u)) {
		memcpy(&u, (const char *)msg->data + at, sizeof(u));
		if (u.cell >= CELLS_MAX || (cell = cells[u.cell]) == NULL)
			continue;
		cell->disk_used = u.disk;
		cell->layers_used = layer_claim(cell->base);
		for (size_t i = 0; i < cell->machine.nattached; i++)
			cell->layers_used += layer_claim(cell->attached[i]);
	}
	on_measured();
	return (0);
}

static int
on_vmmd_done(void *arg UNUSED, struct msg *msg)
{
	(msg->type == VMMD_SCANNED ? on_scanned : on_finished)();
	return (0);
}

/* A seccomp kill before the guest has run is the host's fault, so give up. */
static void
on_killed(struct cell *cell, const struct msg *msg)
{
	free(cells_last_kill);
	cells_last_kill = printable(msg->data, msg->len, PEER_TEXT_MAX);
	free(cell->killed);
	cell->killed = xstrdup(cells_last_kill);
	cell->killed_at = monotonic_ms();
	if (cell->state == CELL_STARTING)
		cell_end(cell, "cannot start the VM: %s", cells_last_kill);
	else if (cell->state == CELL_READY && cell->owner != NULL &&
	    cell->owner->lost_helper != NULL)
		cell->owner->lost_helper(cell->arg, cells_last_kill);
}

static int
on_cell_message(void *arg UNUSED, struct msg *msg)
{
	struct cell *cell = cell_numbered(msg->id);

	if (cell == NULL || !cell->in_vmmd)
		return (-1);
	switch (msg->type) {
	case VMMD_EXITED:
	case VMMD_VMM_KILLED:
		on_vmm_exit(cell, msg);
		return (0);
	case VMMD_KILLED:
		on_killed(cell, msg);
		return (0);
	case VMMD_PERSISTED:
		cell_step_done(cell);
		return (0);
	case VMMD_GONE:
		if (cell->state != CELL_ENDED)
			return (-1);
		free_cell(cell);
		return (0);
	default:
		calls_opened(cell, msg);
		return (0);
	}
}

static const struct peer_handler netd_handlers[] = {
	{ NETD_NAMESPACE, BODY_NONE, WITH_FD, on_netd },
	{ NETD_FAILED, BODY_UPTO(PEER_TEXT_MAX), NO_FD, on_netd },
	{ NETD_TCP, BODY_NONE, WITH_FD, on_netd },
	{ NETD_DNS, BODY_NONE, WITH_FD, on_netd },
	{ NETD_NFLOG, BODY_NONE, WITH_FD, on_netd },
	{ 0 },
};
static const struct peer_ops netd_ops = { "netd", netd_handlers };

static const struct peer_handler vmmd_handlers[] = {
	{ VMMD_FOUND, BODY_IS(struct vmmd_found), NO_FD, on_found },
	{ VMMD_SCANNED, BODY_NONE, NO_FD, on_vmmd_done },
	{ VMMD_FILE, BODY_NONE, WITH_FD, on_cell_message },
	{ VMMD_FAILED, BODY_UPTO(PEER_TEXT_MAX), NO_FD, on_cell_message },
	{ VMMD_EXITED, BODY_UPTO(PEER_TEXT_MAX), NO_FD, on_cell_message },
	{ VMMD_VMM_KILLED, BODY_UPTO(PEER_TEXT_MAX), NO_FD, on_cell_message },
	{ VMMD_KILLED, BODY_UPTO(PEER_TEXT_MAX), NO_FD, on_cell_message },
	{ VMMD_PERSISTED, BODY_NONE, NO_FD, on_cell_message },
	{ VMMD_GONE, BODY_NONE, NO_FD, on_cell_message },
	{ VMMD_USAGE, BODY_UPTO(CELLS_MAX * sizeof(struct vmmd_usage)), NO_FD,
	    on_usage },
	{ VMMD_FINISHED, BODY_NONE, NO_FD, on_vmmd_done },
	{ VMMD_SYNCED, BODY_NONE, NO_FD, vmmd_sync_answered },
	{ VMMD_LOG, BODY_NONE, WITH_FD, helperlog_relay },
	{ 0 },
};
static const struct peer_ops vmmd_ops = { "vmmd", vmmd_handlers };

void
cells_use_netd(int channel)
{
	peers.netd = peer_new(channel, &netd_ops, NULL);
}

void
cells_use_vmmd(int channel, void (*scanned)(void))
{
	on_scanned = scanned;
	layers_on_trim = trim_schedule;
	peers.vmmd = peer_new(channel, &vmmd_ops, NULL);
}
