/*
 * KVM or emulation.  Emulation is no security boundary, so a guest gets it only
 * where the config says "emulate".  "auto" is KVM too, but since /dev/kvm can
 * exist and still hang a guest, template.c first boots one as a probe.
 */

#include <stdlib.h>

#include "base/record.h"
#include "base/util.h"
#include "core/db.h"
#include "core/settings.h"
#include "snapshot/accel.h"

static enum vmm_accel chosen;
static char *probe_error;

enum vmm_accel
accel_wanted(void)
{
	return (config->vmm.accel == ACCEL_EMULATE ? ACCEL_EMULATE : ACCEL_KVM);
}

static void
load_probe(void *arg UNUSED, const char *id UNUSED, json_t *record,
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
		db_read(FACTS, "accel", load_probe, NULL);
	else if (chosen == ACCEL_EMULATE)
		log_warnx("VMs are emulated, which is slow and is no security "
			  "boundary; see spacectl doctor");
	return (chosen);
}

void
accel_note_success(void)
{
	chosen = ACCEL_KVM;
	db_put(FACTS, "accel", json_pack("{sb}", "kvm", 1), NULL);
}

void
accel_note_failure(const char *why)
{
	free(probe_error);
	probe_error = why != NULL ? xstrdup(why) : NULL;
}

const struct error *
accel_trouble(void)
{
	if (accel_wanted() == ACCEL_KVM && !host.has_kvm)
		return (error_new(ERROR_FAILED,
		    "there is no /dev/kvm; turn on virtualization in the "
		    "firmware and load kvm_intel or kvm_amd, "
		    "or " ACCEL_REMEDY));
	if (probe_error == NULL)
		return (NULL);
	return (error_new(ERROR_FAILED,
	    "KVM does not boot a guest here (%.300s); use a host where it "
	    "does, or " ACCEL_REMEDY,
	    probe_error));
}

const struct error *
accel_refusal(const struct snapshot *s, int cold)
{
	if (accel_trouble() != NULL || cold || accel_wanted() != ACCEL_KVM ||
	    s->machine.accel == ACCEL_KVM)
		return (accel_trouble());
	return (error_new(ERROR_FAILED,
	    "its memory was saved under emulation, and KVM cannot load it; "
	    "--cold boots its disk alone, or " ACCEL_REMEDY));
}
