/*
 * KVM or emulation.  Emulation is no security boundary, so a guest gets it only
 * where the config says "emulate".  "auto" is KVM too, but since /dev/kvm can
 * exist and still hang a guest, it first boots one as a probe.
 */

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "core/audit.h"
#include "core/db.h"
#include "core/settings.h"
#include "core/value.h"
#include "snapshot/accel.h"
#include "cell/postmortem.h"
#include "ops/pause.h"

#define KVM_PATIENCE 10000 /* milliseconds; it boots in about one */

#define REMEDY                                                                 \
	"to emulate, which is no security boundary, set vmm.accel to emulate " \
	"and restart spaced"
#define LEFT_EMULATED "its VM is emulated, which the config forbids; " REMEDY

static enum vmm_accel chosen;
static char *probe_error;
static void (*on_probed)(void);

enum vmm_accel
accel_wanted(void)
{
	return (config->vmm.accel == ACCEL_EMULATE ? ACCEL_EMULATE : ACCEL_KVM);
}

static void
recall(void *arg UNUSED, const char *id UNUSED, json_t *record,
    const struct buf *data UNUSED)
{
	if (record_flag(record, "kvm"))
		chosen = ACCEL_KVM;
}

enum vmm_accel
accel_get(void)
{
	if (chosen != ACCEL_AUTO)
		return (chosen);
	if ((chosen = config->vmm.accel) == ACCEL_AUTO)
		db_read(FACTS, "accel", recall, NULL);
	else if (chosen == ACCEL_EMULATE)
		log_warnx("VMs are emulated, which is slow and is no security "
			  "boundary; see spacectl doctor");
	return (chosen);
}

const char *
accel_trouble(void)
{
	if (accel_wanted() == ACCEL_KVM && !host.has_kvm)
		return ("there is no /dev/kvm; turn on virtualization in the "
			"firmware and load kvm_intel or kvm_amd, or " REMEDY);
	return (probe_error);
}

const char *
accel_refusal(const struct snapshot *s, int cold)
{
	if (accel_trouble() != NULL || cold || accel_wanted() != ACCEL_KVM ||
	    s->machine.accel == ACCEL_KVM)
		return (accel_trouble());
	return ("its memory was saved under emulation, and KVM cannot load it; "
		"--cold boots its disk alone, or " REMEDY);
}

static void
finish_probe(void)
{
	void (*done)(void) = on_probed;

	on_probed = NULL;
	done();
}

static void
on_booted(void *arg UNUSED, struct cell *cell)
{
	chosen = ACCEL_KVM;
	db_put(FACTS, "accel", json_pack("{sb}", "kvm", 1), NULL);
	cell_give(cell, NULL, NULL);
	cell_end(cell, "it has shown that it boots");
	finish_probe();
}

/* A guest that said why it gave up did run: its template is to blame. */
static void
on_failed(void *arg UNUSED, struct cell *cell)
{
	if (!cell->vmm_exited || !postmortem_has_last_words(&cell->console))
		probe_error = xasprintf("KVM does not boot a guest here "
					"(%.300s); use a host where it does, "
					"or " REMEDY,
		    cell->reason);
	finish_probe();
}

void
accel_probe(const struct machine *machine, void (*done)(void))
{
	static const struct cell_owner owner = { on_booted, on_failed };
	struct machine bare = *machine;
	struct snapshot *blank;
	struct cell *cell;

	if (on_probed != NULL)
		return;
	on_probed = done;
	free(probe_error);
	probe_error = NULL;
	log_info("trying whether KVM boots a guest");
	bare.accel = ACCEL_KVM;
	bare.nvolumes = 0;
	blank = snapshot_new("", &bare, NULL);
	if ((cell = cell_start(blank, CELL_FRESH, 0)) != NULL) {
		cell_give(cell, &owner, NULL);
		cell->patience = KVM_PATIENCE;
	}
	snapshot_release(blank);
}

static void
on_saved(void *arg, const char *error)
{
	struct sandbox *sb = arg;

	if (error != NULL && sb->state < SANDBOX_SAVED) {
		log_warnx("cannot save sandbox %s: %s", sb->id, error);
		pause_halt(sb, WAKE_NEVER, LEFT_EMULATED);
	}
	sandbox_finish(sb);
}

void
accel_review(struct sandbox *sb)
{
	if (sb->busy || sb->state >= SANDBOX_SAVED || sb->cell == NULL ||
	    sb->cell->state != CELL_READY || accel_wanted() != ACCEL_KVM ||
	    sb->cell->machine.accel == ACCEL_KVM)
		return;

	/* One that could not be saved stays halted. */
	if (sb->reason != NULL && strcmp(sb->reason, LEFT_EMULATED) == 0)
		return;
	sandbox_begin(sb);
	pause_save(sb,
	    sb->state == SANDBOX_RUNNING ? WAKE_AT_START : WAKE_NEVER, NO_UID,
	    LEFT_EMULATED, on_saved, sb);
}
