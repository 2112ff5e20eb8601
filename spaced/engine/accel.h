#ifndef ACCEL_H
#define ACCEL_H

/* KVM or emulation. */

#include "machine.h"

/* ACCEL_AUTO for as long as it is not known. */
enum vmm_accel accel_get(void);

/* Find out by booting this machine, unless that is under way; then run done. */
void accel_probe(const struct machine *machine, void (*done)(void));

/* As accel_get(), but this while it is not known. */
enum vmm_accel accel_or(enum vmm_accel otherwise);

#endif
