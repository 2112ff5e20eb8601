#ifndef ACCEL_H
#define ACCEL_H

/* KVM, unless the config asks for emulation. */

#include "snapshot/snapshot.h"

#define ACCEL_REMEDY                                                           \
	"to emulate, which is no security boundary, set vmm.accel to emulate " \
	"and restart spaced"

/* The accelerator for new VMs, which is never ACCEL_AUTO. */
enum vmm_accel accel_wanted(void);

/* As accel_wanted(), but ACCEL_AUTO until "auto" has seen KVM boot a guest. */
enum vmm_accel accel_get(void);

/* Record the result of the KVM probe.  A why of NULL clears a failure. */
void accel_note_success(void);
void accel_note_failure(const char *why);

/* Fail if this host can start no VM, or no VM from that snapshot. */
const struct error *accel_trouble(void);
const struct error *accel_refusal(const struct snapshot *snapshot, int cold);

#endif
