#ifndef ACCEL_H
#define ACCEL_H

/* KVM, unless the config asks for emulation. */

#include "snapshot/snapshot.h"

#define ACCEL_REMEDY                                                           \
	"to emulate, which is no security boundary, set vmm.accel to emulate " \
	"and restart spaced"

/* What every new VM is started with: never ACCEL_AUTO. */
enum vmm_accel accel_wanted(void);

/* The same, but ACCEL_AUTO while "auto" has yet to see KVM boot a guest. */
enum vmm_accel accel_get(void);

/* Note that KVM has booted a guest; or why it has not, or NULL to forget. */
void accel_note_success(void);
void accel_note_failure(const char *why);

/* Why no VM can start on this host, or none from that snapshot; or NULL. */
const struct error *accel_trouble(void);
const struct error *accel_refusal(const struct snapshot *snapshot, int cold);

#endif
