/*
 * doctor: what this host lacks for running spaced.  It changes nothing and
 * needs no daemon, but only root can have it try the daemon's programs.
 */

#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <linux/seccomp.h>

#include <fcntl.h>
#include <glob.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/record.h"
#include "base/util.h"
#include "config/vmm.h"
#include "confine/confine.h"
#include "confine/uids.h"
#include "client.h"
#include "commands.h"
#include "doctor.h"
#include "output.h"
#include "probe.h"

#define KERNEL_MIN	"5.13" /* the first with Landlock */
#define CGROUPS		"/sys/fs/cgroup"
#define PTRACE_SCOPE	"/proc/sys/kernel/yama/ptrace_scope"
#define DESCRIPTORS_MIN 8192
#define ANSWER_MS	5000

#define FIX_FILTER                                                         \
	"for a bad system call, report this line and the host's release: " \
	"a library here needs what spaced does not allow yet"

enum result { PASS, WARN, FAIL };

/* The fix is left out of a check that passes. */
PRINTF_LIKE(5, 6)
static void
note(json_t *checks, const char *name, enum result result, const char *fix,
    const char *fmt, ...)
{
	static const char *const results[] = { "ok", "warn", "fail" };
	char raw[2048], *detail;
	va_list ap;

	va_start(ap, fmt);
	vsnprintf(raw, sizeof(raw), fmt, ap);
	va_end(ap);
	detail = output_escape(raw, strlen(raw), 0);
	json_array_append_new(checks,
	    json_pack("{ss ss ss ss?}", "name", name, "result", results[result],
		"detail", detail, "fix", result == PASS ? NULL : fix));
	free(detail);
}

static void
check_kernel(json_t *checks)
{
	uint32_t action = SECCOMP_RET_KILL_PROCESS;
	struct utsname uts = { 0 };
	long abi;
	int ok;

	uname(&uts);
	ok = strverscmp(uts.release, KERNEL_MIN) >= 0 &&
	    strcmp(uts.machine, "x86_64") == 0;
	note(checks, "kernel", ok ? PASS : FAIL,
	    "use Linux " KERNEL_MIN " or later on x86_64", "Linux %s on %s",
	    uts.release, uts.machine);

	if ((abi = syscall(SYS_landlock_create_ruleset, NULL, 0,
		 LANDLOCK_CREATE_RULESET_VERSION)) > 0)
		note(checks, "landlock", PASS, NULL, "version %ld", abi);
	else
		note(checks, "landlock", FAIL,
		    "add landlock to lsm= on the kernel's command line",
		    "not available");

	ok = syscall(SYS_seccomp, SECCOMP_GET_ACTION_AVAIL, 0, &action) == 0;
	note(checks, "seccomp", ok ? PASS : FAIL,
	    "use a kernel built with CONFIG_SECCOMP_FILTER", "%savailable",
	    ok ? "" : "not ");
}

/* Without Yama there is no file, and no restriction. */
static void
check_ptrace(json_t *checks)
{
	char scope[16];

	if (file_read(AT_FDCWD, PTRACE_SCOPE, scope, sizeof(scope)) == -1 ||
	    scope[0] <= '1')
		note(checks, "ptrace", PASS, NULL,
		    "a VM's memory can be read for a snapshot");
	else
		note(checks, "ptrace", WARN,
		    "set kernel.yama.ptrace_scope to 1 or 0",
		    "kernel.yama.ptrace_scope is %c, so snapshots will fail",
		    scope[0]);
}

static int
has_word(const char *list, const char *word)
{
	for (size_t len; *list != '\0'; list += len + (list[len] != '\0'))
		if ((len = strcspn(list, " \n")) == strlen(word) &&
		    strncmp(list, word, len) == 0)
			return (1);
	return (0);
}

static void
check_cgroups(json_t *checks)
{
	static const char *const needed[] = { "cpu", "memory", "pids" };
	char offered[512], path[64];
	int v2;

	v2 = file_read(AT_FDCWD, CGROUPS "/cgroup.controllers", offered,
		 sizeof(offered)) == 0;
	for (size_t i = 0; i < nitems(needed); i++) {
		snprintf(path, sizeof(path), CGROUPS "/%s/tasks", needed[i]);
		if (v2 ? has_word(offered, needed[i]) : access(path, F_OK) == 0)
			continue;
		note(checks, "cgroups", FAIL,
		    "mount cgroups at " CGROUPS ", and remove any "
		    "cgroup_disable= from the kernel's command line",
		    "no %s controller", needed[i]);
		return;
	}
	note(checks, "cgroups", PASS, NULL, "v%d with cpu, memory and pids",
	    v2 ? 2 : 1);
}

static void
check_device(json_t *checks, const char *name, const char *path,
    enum result without, const char *fix)
{
	struct stat st;
	int ok = stat(path, &st) == 0 && S_ISCHR(st.st_mode);

	note(checks, name, ok ? PASS : without, fix, "%s %s", path,
	    ok ? "exists" : "is missing");
}

static void
note_failed_trial(void *checks, const char *why)
{
	note(checks, "processes", FAIL, FIX_FILTER, "%s", why);
}

/* A trial cannot reach every call, so the daemon's own losses count too. */
static void
check_processes(json_t *checks, const json_t *status)
{
	const char *kills[] = { client_last_kill(),
		record_text_or(status, "seccomp_error", NULL) };

	if (geteuid() != 0)
		note(checks, "processes", WARN, "run doctor as root",
		    "not tried");
	else if (probe_roles(note_failed_trial, checks) == 0)
		note(checks, "processes", PASS, NULL,
		    "each kind starts under its confinement");
	for (size_t i = 0; i < nitems(kills); i++)
		if (kills[i] != NULL)
			note(checks, "killed", FAIL, FIX_FILTER,
			    "since spaced last started, %s", kills[i]);
}

static void
check_jail(json_t *checks, enum vmm_driver driver, const char *path)
{
	char why[PROBE_WHY_SIZE];

	if (geteuid() != 0)
		return;
	if (probe_vmm(driver, path, why) == -1)
		note(checks, "jail", FAIL, FIX_FILTER, "%s: %s", path, why);
	else
		note(checks, "jail", PASS, NULL, "%s runs in it", path);
}

/* Returns whether that driver's program is installed. */
static int
check_installed(json_t *checks, enum vmm_driver driver)
{
	char path[PATH_MAX], version[64], error[CONFIG_ERROR_SIZE];

	if (vmm_find(driver, NULL, path, error) == -1)
		return (0);
	if (vmm_check(driver, path, version, sizeof(version), error) == -1)
		note(checks, "vmm", FAIL, "replace or remove it", "%s", error);
	else {
		note(checks, "vmm", PASS, NULL, "%s %s", path, version);
		check_jail(checks, driver, path);
	}
	return (1);
}

/* A daemon that runs has checked the version of its own. */
static void
check_vmm(json_t *checks, const json_t *status)
{
	const json_t *vmm = json_object_get(status, "vmm");
	enum vmm_driver driver = record_is(vmm, "driver", "qemu") ?
	    DRIVER_QEMU :
	    DRIVER_FIRECRACKER;
	char path[PATH_MAX], error[CONFIG_ERROR_SIZE];
	int found;

	if (json_is_string(json_object_get(vmm, "version"))) {
		note(checks, "vmm",
		    record_is(vmm, "driver", "qemu") &&
			    record_is(vmm, "accel", "kvm") ?
			WARN :
			PASS,
		    "Firecracker gives a guest less to attack: install it, "
		    "and set vmm.driver to firecracker",
		    "%s %s", field_text(vmm, "driver"),
		    field_text(vmm, "version"));
		if (vmm_find(driver, NULL, path, error) == 0)
			check_jail(checks, driver, path);
		return;
	}
	found = check_installed(checks, DRIVER_QEMU);
	if (!check_installed(checks, DRIVER_FIRECRACKER) && !found)
		note(checks, "vmm", FAIL,
		    "apt-get install qemu-system-x86, or set vmm.path in the "
		    "config",
		    "neither QEMU nor Firecracker is installed");
}

static void
check_descriptors(json_t *checks)
{
	struct rlimit limit = { 0 };

	getrlimit(RLIMIT_NOFILE, &limit);
	note(checks, "descriptors",
	    limit.rlim_max >= DESCRIPTORS_MIN ? PASS : WARN,
	    "for many sandboxes, start spaced with LimitNOFILE=65536 or "
	    "after ulimit -Hn 65536",
	    "the hard limit is %llu", (unsigned long long)limit.rlim_max);
}

/* A switch that should be off where guests do not trust each other. */
static void
check_off(json_t *checks, const char *name, const char *path, const char *risk,
    const char *fix)
{
	char text[16];
	int on = file_read(AT_FDCWD, path, text, sizeof(text)) == 0 &&
	    text[0] == '1';

	note(checks, name, on ? WARN : PASS, fix, "%s%s", on ? "on: " : "off",
	    on ? risk : "");
}

static void
check_leaks(json_t *checks)
{
	char text[512];
	int swap;

	check_off(checks, "smt", "/sys/devices/system/cpu/smt/active",
	    "a guest can spy on what shares its core",
	    "add nosmt to the kernel's command line");
	check_off(checks, "ksm", "/sys/kernel/mm/ksm/run",
	    "merged pages tell what other processes hold",
	    "echo 2 >/sys/kernel/mm/ksm/run, and turn ksmtuned off");

	/* Each area is a line that begins with its path. */
	swap = file_read(AT_FDCWD, "/proc/swaps", text, sizeof(text)) == 0 &&
	    strstr(text, "\n/") != NULL;
	note(checks, "swap", swap ? WARN : PASS,
	    "run swapoff -a and take it out of /etc/fstab, unless it is "
	    "encrypted",
	    "%s",
	    swap ? "on: guests' memory and secrets may reach the disk" : "off");
}

static unsigned long
status_number(const char *status, const char *key)
{
	const char *p = strstr(status, key);

	return (p != NULL ? strtoul(p + strlen(key), NULL, 10) : 0);
}

/* How many filters the threads of that name have, keyed by their uid + add. */
static json_t *
count_filters(const glob_t *threads, const char *name, int add)
{
	json_t *counts = json_object();
	char status[4096], uid[24];

	for (size_t i = 0; i < threads->gl_pathc; i++) {
		if (file_read(AT_FDCWD, threads->gl_pathv[i], status,
			sizeof(status)) == -1 ||
		    strncmp(status, name, strlen(name)) != 0)
			continue;
		snprintf(uid, sizeof(uid), "%lu",
		    status_number(status, "\nUid:") + add);
		json_object_set_new(counts, uid,
		    json_integer(status_number(status, "\nSeccomp_filters:")));
	}
	return (counts);
}

/*
 * Only some builds of Firecracker have filters of their own.  Without, it has
 * just as many as its cell's monitor.
 */
static void
check_vmm_filters(json_t *checks)
{
	json_t *vmms, *monitors, *count, *other;
	int seen = 0, filtered = 0;
	glob_t threads = { 0 };
	const char *uid;

	glob("/proc/[0-9]*/task/*/status", GLOB_NOSORT, NULL, &threads);
	vmms = count_filters(
	    &threads, "Name:\tfc_vcpu 0\n", UID_MONITOR - UID_VMM);
	monitors = count_filters(&threads, "Name:\tspaced-monitor\n", 0);
	json_object_foreach(vmms, uid, count) {
		other = json_object_get(monitors, uid);
		seen |= other != NULL;
		filtered |= other != NULL &&
		    json_integer_value(count) > json_integer_value(other);
	}
	if (seen)
		note(checks, "vmm-seccomp", filtered ? PASS : WARN,
		    "install one of its releases, which are built for musl",
		    "Firecracker has %s of its own",
		    filtered ? "filters" : "no filters");
	else
		note(checks, "vmm-seccomp", WARN,
		    "ask again as root, while a sandbox runs",
		    "no Firecracker is to be seen");
	json_decref(vmms);
	json_decref(monitors);
	globfree(&threads);
}

static void
check_accel(json_t *checks, const json_t *status)
{
	const json_t *vmm = json_object_get(status, "vmm");

	if (record_is(vmm, "accel", "kvm"))
		note(checks, "accel", PASS, NULL, "guests run on KVM");
	else if (record_is(vmm, "accel", "emulate"))
		note(checks, "accel", WARN,
		    "for untrusted code, use a host where KVM works, with "
		    "vmm.accel set to auto or kvm",
		    "guests are emulated, and emulation is no security "
		    "boundary");
	else if (record_is(vmm, "accel", "none"))
		note(checks, "accel", FAIL,
		    "once KVM works, run \"spacectl reload\"", "%s",
		    field_text(status, "accel_error"));
	else
		note(checks, "accel", WARN, "ask again in a moment",
		    "not known yet");
}

static void
check_templates(json_t *checks, const json_t *templates)
{
	const json_t *t;
	size_t i;

	json_array_foreach(templates, i, t) {
		if (record_is(t, "state", "failed"))
			note(checks, "template", FAIL,
			    "correct its image or its settings, then run "
			    "\"spacectl reload\"",
			    "%s failed: %s", field_text(t, "name"),
			    field_text(t, "reason"));
		else
			note(checks, "template",
			    record_is(t, "state", "ready") ? PASS : WARN,
			    "wait with \"spacectl status --wait 2m\"",
			    "%s is %s", field_text(t, "name"),
			    field_text(t, "state"));
	}
}

static void
check_limits(json_t *checks, const json_t *status)
{
	static const char *const keys[] = { "sandboxes", "memory", "disk" };
	const json_t *limits = json_object_get(status, "limits");
	const json_t *used = json_object_get(status, "used");
	long long limit;
	int reached = 0;

	for (size_t i = 0; i < nitems(keys); i++) {
		limit = record_number(limits, keys[i]);
		if (limit == 0 || record_number(used, keys[i]) < limit)
			continue;
		note(checks, "limits", WARN,
		    "destroy sandboxes, or raise the limit and run "
		    "\"spacectl reload\"",
		    "limits.%s is reached", keys[i]);
		reached = 1;
	}
	if (!reached)
		note(checks, "limits", PASS, NULL, "none is reached");
}

static void
check_space(json_t *checks, const json_t *space)
{
	long long left = record_number(space, "free");
	long long reserve = record_number(space, "reserve");
	char a[UNITS_SIZE], b[UNITS_SIZE], c[UNITS_SIZE];

	note(checks, "space",
	    left < reserve	   ? FAIL :
		left < 2 * reserve ? WARN :
				     PASS,
	    "destroy sandboxes, forget snapshots or free space for state_dir",
	    "%s of %s is free for state_dir; the last %s is kept for running "
	    "sandboxes",
	    field_size(a, space, "free"), field_size(b, space, "size"),
	    field_size(c, space, "reserve"));
}

static void
check_daemon(json_t *checks, const json_t *status)
{
	if (status == NULL) {
		note(checks, "daemon", WARN,
		    "once it answers, run doctor again for the other checks",
		    "%s", client_why());
		return;
	}
	note(checks, "daemon", PASS, NULL, "spaced %s",
	    field_text(status, "version"));
	check_accel(checks, status);
	if (record_is(json_object_get(status, "vmm"), "driver", "firecracker"))
		check_vmm_filters(checks);
	check_space(checks, json_object_get(status, "space"));
	check_templates(checks, json_object_get(status, "templates"));
	check_limits(checks, status);
}

static void
print_checks(const json_t *checks)
{
	struct table t = { 3 };
	const json_t *c;
	size_t i;

	json_array_foreach(checks, i, c) {
		table_add(&t, "%s", field_text(c, "result"));
		table_add(&t, "%s", field_text(c, "name"));
		table_add(&t, "%s", field_text(c, "detail"));
		if (record_is(c, "result", "ok"))
			continue;
		table_add(&t, "%s", "");
		table_add(&t, "%s", "");
		table_add(&t, "fix: %s", field_text(c, "fix"));
	}
	table_print(&t);
}

json_t *
doctor_check(const json_t *status)
{
	json_t *checks = json_array();

	check_kernel(checks);
	if (!record_is(json_object_get(status, "vmm"), "driver", "firecracker"))
		check_ptrace(checks);
	check_cgroups(checks);
	check_device(checks, "kvm", "/dev/kvm",
	    record_is(json_object_get(status, "vmm"), "accel", "emulate") ?
		WARN :
		FAIL,
	    "turn on virtualization in the firmware and load kvm_intel or "
	    "kvm_amd; or set vmm.accel to emulate, which is no security "
	    "boundary");
	check_device(checks, "tun", "/dev/net/tun", FAIL, "modprobe tun");
	check_device(checks, "fuse", "/dev/fuse", FAIL, "modprobe fuse");
	check_vmm(checks, status);
	check_processes(checks, status);
	check_descriptors(checks);
	check_leaks(checks);
	check_daemon(checks, status);
	return (checks);
}

int
command_doctor(const struct args *args)
{
	json_t *checks, *status, *report, *c;
	int ok = 1;
	size_t i;

	client_set_patience(ANSWER_MS);
	checks = doctor_check(status = client_json(CTL_STATUS, NULL));
	json_array_foreach(checks, i, c)
		ok &= !record_is(c, "result", "fail");
	report = json_pack("{sb so}", "ok", ok, "checks", checks);
	if (args_has(args, OPT_JSON))
		output_json(report);
	else
		print_checks(checks);
	json_decref(report);
	json_decref(status);
	return (ok ? 0 : FAILED);
}
