/*
 * Deciding what "auto" means.  /dev/kvm can exist and still hang a guest, so
 * only a real boot tells.  Emulation is chosen only if it boots what KVM does
 * not, and never on a host where KVM has worked.
 */

#include <stdlib.h>
#include <string.h>

#include "accel.h"
#include "cell.h"
#include "db.h"
#include "settings.h"
#include "util.h"
#include "value.h"

#define KVM_PATIENCE 10000 /* milliseconds; it boots in about one */

static enum vmm_accel chosen;
static void (*on_chosen)(void);

static void boot(struct machine machine, enum vmm_accel accel);

static json_t *
describe_host(void)
{
	return (json_pack(
	    "[o s s]", json_text(host.cpu), host.kernel, host.version));
}

static void
choose(enum vmm_accel accel)
{
	chosen = accel;
	if (accel == ACCEL_EMULATE)
		log_warnx("VMs are emulated, which is slow and is no security "
			  "boundary; see spacectl doctor");
}

static void
recall(void *arg UNUSED, const char *id UNUSED, json_t *record,
    const struct buf *data UNUSED)
{
	json_t *now = describe_host();

	if (json_is_true(json_object_get(record, "kvm")))
		choose(ACCEL_KVM);
	else if (json_equal(now, json_object_get(record, "host")))
		choose(ACCEL_EMULATE);
	json_decref(now);
}

enum vmm_accel
accel_get(void)
{
	if (chosen != ACCEL_AUTO)
		return (chosen);
	if (config->vmm.accel != ACCEL_AUTO)
		choose(config->vmm.accel);
	else
		db_read(FACTS, "accel", recall, NULL);
	if (chosen == ACCEL_AUTO && !host.has_kvm)
		choose(ACCEL_EMULATE);
	return (chosen);
}

enum vmm_accel
accel_or(enum vmm_accel otherwise)
{
	return (accel_get() != ACCEL_AUTO ? chosen : otherwise);
}

static void
finish(void)
{
	void (*done)(void) = on_chosen;

	on_chosen = NULL;
	done();
}

static void
on_booted(void *arg UNUSED, struct cell *cell)
{
	choose(cell->snapshot->machine.accel);
	db_put(FACTS, "accel",
	    json_pack(
		"{sb so}", "kvm", chosen == ACCEL_KVM, "host", describe_host()),
	    NULL);
	cell_give(cell, NULL, NULL);
	cell_end(cell, "it has shown that it boots");
	finish();
}

static void
on_failed(void *arg UNUSED, struct cell *cell)
{
	if (cell->snapshot->machine.accel == ACCEL_KVM) {
		log_warnx("KVM does not boot a guest here: %s", cell->reason);
		boot(cell->snapshot->machine, ACCEL_EMULATE);
		return;
	}

	/* So the image is to blame, as its template is about to say. */
	finish();
}

static const struct cell_owner owner = { on_booted, on_failed };

static void
boot(struct machine machine, enum vmm_accel accel)
{
	struct snapshot *blank;
	struct cell *cell;

	machine.accel = accel;
	machine.nvolumes = 0;
	blank = snapshot_new("", &machine, NULL);
	if ((cell = cell_start(blank, CELL_FRESH, 0)) != NULL) {
		cell_give(cell, &owner, NULL);
		if (accel == ACCEL_KVM)
			cell->patience = KVM_PATIENCE;
	}
	snapshot_release(blank);
}

void
accel_probe(const struct machine *machine, void (*done)(void))
{
	if (on_chosen != NULL)
		return;
	on_chosen = done;
	log_info("trying whether KVM boots a guest");
	boot(*machine, ACCEL_KVM);
}
