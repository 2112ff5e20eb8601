/* Root: what this machine offers. */

#include <sys/utsname.h>

#include <bsd/string.h>
#include <cpuid.h>
#include <fcntl.h>
#include <libgen.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/util.h"
#include "config/vmm.h"
#include "driver.h"
#include "host.h"

static int
examine_vmm(const struct config *config, struct platform *host,
    struct vmmd_setup *setup, char *error)
{
	setup->driver = driver_choose(config);
	strlcpy(setup->kernel_options, config->vmm.kernel_options,
	    sizeof(setup->kernel_options));
	strlcpy(host->driver, vmm_name(setup->driver), sizeof(host->driver));
	if (vmm_find(setup->driver, config->vmm.path, setup->vmm, error) == -1)
		return (-1);
	return (vmm_check(setup->driver, setup->vmm, host->version,
	    sizeof(host->version), error));
}

/* Under KVM a snapshot holds this CPU's features, and always its clock rate. */
static void
describe_cpu(char cpu[HOST_TEXT_SIZE])
{
	unsigned int brand[13] = { 0 }, *r = brand, model = 0, other;

	for (unsigned int leaf = 0x80000002; leaf <= 0x80000004; leaf++, r += 4)
		__get_cpuid(leaf, &r[0], &r[1], &r[2], &r[3]);
	__get_cpuid(1, &model, &other, &other, &other);
	snprintf(cpu, HOST_TEXT_SIZE, "%.48s (%x)", (char *)brand, model);
}

static void
find_libexec(char libexec[PATH_MAX])
{
	static char *found;
	char self[PATH_MAX];

	/* Only once: after an upgrade the link names a deleted file. */
	if (found == NULL) {
		if (realpath("/proc/self/exe", self) == NULL)
			fatal("/proc/self/exe");
		found = xasprintf("%s/libexec/spaced", dirname(dirname(self)));
	}
	strlcpy(libexec, found, PATH_MAX);
}

int
host_examine(const struct config *config, struct platform *host,
    struct vmmd_setup *setup, char error[CONFIG_ERROR_SIZE])
{
	struct utsname names;
	cpu_set_t cpus;

	if (examine_vmm(config, host, setup, error) == -1)
		return (-1);
	find_libexec(setup->libexec);

	host->has_kvm = access("/dev/kvm", F_OK) == 0;
	if (config->vmm.accel == ACCEL_KVM && !host->has_kvm) {
		snprintf(error, CONFIG_ERROR_SIZE,
		    "%s, but there is no /dev/kvm; load kvm_intel or kvm_amd",
		    setup->driver == DRIVER_FIRECRACKER ?
			"firecracker needs KVM" :
			"vmm.accel is kvm");
		return (-1);
	}
	uname(&names);
	text_escape(host->node, sizeof(host->node), names.nodename,
	    strlen(names.nodename), 0);
	if (config->cluster.node != NULL)
		strlcpy(host->node, config->cluster.node, sizeof(host->node));
	strlcpy(host->kernel, names.release, sizeof(host->kernel));
	describe_cpu(host->cpu);

	/* Where KVM cannot be asked, it starts no guest either. */
	if (config->vmm.accel != ACCEL_EMULATE)
		cpu_features_read(&host->features);
	host->memory = (uint64_t)sysconf(_SC_PHYS_PAGES) *
	    sysconf(_SC_PAGESIZE);
	host->cpus = sched_getaffinity(0, sizeof(cpus), &cpus) == 0 ?
	    CPU_COUNT(&cpus) :
	    CPU_SETSIZE;
	return (0);
}
