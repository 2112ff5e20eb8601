/* Asking KVM for the processor's features, and comparing them. */

#include <sys/ioctl.h>
#include <linux/kvm.h>

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/cpu.h"
#include "base/util.h"

#define ENTRIES_MAX 256

enum reg { EAX, EBX, ECX, EDX };

static const struct word {
	uint32_t leaf, subleaf;
	enum reg reg;
} words[CPU_WORDS] = {
	{ 0x1, 0, ECX },
	{ 0x1, 0, EDX },
	{ 0x7, 0, EBX },
	{ 0x7, 0, ECX },
	{ 0x7, 0, EDX },
	{ 0x7, 1, EAX },
	{ 0xd, 0, EAX }, /* the registers that XSAVE holds */
	{ 0xd, 1, EAX },
	{ 0x80000001, 0, ECX },
	{ 0x80000001, 0, EDX },
	{ 0x80000008, 0, EBX },
};

static void
collect(struct cpu_features *features, const struct kvm_cpuid_entry2 *e)
{
	const uint32_t regs[] = { e->eax, e->ebx, e->ecx, e->edx };

	for (size_t i = 0; i < CPU_WORDS; i++)
		if (words[i].leaf == e->function &&
		    words[i].subleaf == e->index)
			features->words[i] = regs[words[i].reg];
}

int
cpu_features_read(struct cpu_features *features)
{
	struct kvm_cpuid2 *cpuid = xcalloc(
	    1, sizeof(*cpuid) + ENTRIES_MAX * sizeof(cpuid->entries[0]));
	int kvm, rv = -1;

	*features = (struct cpu_features){ 0 };
	cpuid->nent = ENTRIES_MAX;
	if ((kvm = open("/dev/kvm", O_RDWR | O_CLOEXEC)) != -1)
		rv = ioctl(kvm, KVM_GET_SUPPORTED_CPUID, cpuid);
	for (uint32_t i = 0; rv == 0 && i < cpuid->nent; i++)
		collect(features, &cpuid->entries[i]);
	fd_close(&kvm);
	free(cpuid);
	return (rv);
}

int
cpu_features_lack(const struct cpu_features *have,
    const struct cpu_features *need, char *text, size_t size)
{
	static const char *const names[] = { "EAX", "EBX", "ECX", "EDX" };
	uint32_t missing;

	for (size_t i = 0; i < CPU_WORDS; i++) {
		if ((missing = need->words[i] & ~have->words[i]) == 0)
			continue;
		snprintf(text, size, "CPUID leaf %#x.%u, %s bit %d",
		    words[i].leaf, words[i].subleaf, names[words[i].reg],
		    __builtin_ctz(missing));
		return (1);
	}
	return (0);
}
