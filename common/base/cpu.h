#ifndef CPU_H
#define CPU_H

/*
 * The processor's features, as KVM offers them to a guest.  A microcode update,
 * the host's kernel or an outer hypervisor can take some away, and a guest that
 * was saved with them would then fault on its next use of one.
 */

#include <stddef.h>
#include <stdint.h>

/* Words of CPUID.  Snapshots store them in this order, so only append. */
#define CPU_WORDS 11

struct cpu_features {
	uint32_t words[CPU_WORDS];
};

/* Returns -1 if KVM cannot be asked. */
int cpu_features_read(struct cpu_features *features);

/* Whether have lacks any of need's.  If so, text names the first. */
int cpu_features_lack(const struct cpu_features *have,
    const struct cpu_features *need, char *text, size_t size);

#endif
