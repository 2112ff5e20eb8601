#ifndef ACCEL_H
#define ACCEL_H

/* KVM, unless the config asks for emulation. */

#include "sandbox/sandbox.h"

/* What every new VM is started with: never ACCEL_AUTO. */
enum vmm_accel accel_wanted(void);

/* The same, but ACCEL_AUTO while "auto" has yet to see KVM boot a guest. */
enum vmm_accel accel_get(void);

/* Find out by booting this machine, unless that is under way; then run done. */
void accel_probe(const struct machine *machine, void (*done)(void));

/* Why "auto" can start no VM on this host, and the remedy; or NULL. */
const char *accel_trouble(void);

/* Why no VM may start from that snapshot, and the remedy; or NULL. */
const char *accel_refusal(const struct snapshot *snapshot, int cold);

/* Save a sandbox that an earlier run left emulated, unless this one may. */
void accel_review(struct sandbox *sandbox);

#endif
