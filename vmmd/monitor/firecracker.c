/* Driving Firecracker, which starts with no machine and is told of one. */

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <jansson.h>

#include "base/util.h"
#include "proto/agent.h"
#include "proto/net.h"
#include "../firecracker.h"
#include "answer.h"
#include "driver.h"
#include "link.h"

#define REPLY_WAIT 60000 /* milliseconds */
#define NAME_LEN   40

/*
 * It ends when the guest resets it through the keyboard's controller.  A
 * restore sets the guest's two clocks a moment apart, which is no reason to
 * drop one.
 */
#define KERNEL_OPTIONS                                                   \
	"console=ttyS0 quiet panic=-1 reboot=k i8042.noaux i8042.nomux " \
	"i8042.dumbkbd swiotlb=noforce tsc=nowatchdog"

static struct link vmm = { "Firecracker", -1 };

/* The first failure of a series, after which its calls do nothing. */
static const char *failure;
static int64_t extra_wait;

static const char *
exchange(const char *request)
{
	int64_t deadline = monotonic_ms() + REPLY_WAIT + extra_wait;
	char text[ANSWER_TEXT_SIZE];
	enum answer answer;
	const char *why;

	if ((vmm.fd == -1 && (why = link_dial(&vmm)) != NULL) ||
	    (why = link_write(&vmm, request)) != NULL)
		return (why);
	while ((answer = answer_parse(&vmm.in, text)) == ANSWER_MORE)
		if ((why = link_read(&vmm, deadline)) != NULL)
			return (why);
	buf_free(&vmm.in);
	return (answer == ANSWER_OK ? NULL : link_fail(&vmm, text));
}

/* The body is given as for json_pack(). */
static void
call(const char *method, const char *path, const char *fmt, ...)
{
	char *body, *request;
	json_t *value;
	va_list ap;

	va_start(ap, fmt);
	value = json_vpack_ex(NULL, 0, fmt, ap);
	va_end(ap);
	if ((body = json_dumps(value, JSON_COMPACT)) == NULL)
		fatalx("cannot make a request for %s", path);
	request = xasprintf("%s %s HTTP/1.1\r\nContent-Length: %zu\r\n\r\n%s",
	    method, path, strlen(body), body);
	if (failure == NULL)
		failure = exchange(request);
	json_decref(value);
	free(request);
	free(body);
}

static const char *
outcome(void)
{
	const char *why = failure;

	failure = NULL;
	return (why);
}

/* A bucket that holds a second's worth.  One of size 0 is no limit. */
static json_t *
limiter(uint64_t rate)
{
	return (json_pack("{s{sI si}}", "bandwidth", "size", (json_int_t)rate,
	    "refill_time", 1000));
}

/* In the order in which the agent expects them. */
static void
each_drive(const struct monitor_start *s,
    void (*fn)(const struct monitor_start *, const char *path, const char *id))
{
	char path[NAME_LEN];

	fn(s, "/drives/image", "image");
	fn(s, "/drives/disk", "disk");
	for (size_t i = 0; i < s->machine.nvolumes; i++) {
		snprintf(path, sizeof(path), "/drives/volume%zu", i);
		fn(s, path, strrchr(path, '/') + 1);
	}
	for (size_t i = 0; i < s->machine.nattached; i++) {
		snprintf(path, sizeof(path), "/drives/attached%zu", i);
		fn(s, path, strrchr(path, '/') + 1);
	}
}

static void
add_drive(const struct monitor_start *s, const char *path, const char *id)
{
	int is_attached = strncmp(id, "attached", strlen("attached")) == 0;
	int is_written = is_attached || strcmp(id, "disk") == 0;

	call("PUT", path, "{ss ss sb sb ss}", "drive_id", id, "path_on_host",
	    strrchr(path, '/'), "is_root_device", 0, "is_read_only",
	    !is_written, "cache_type",
	    is_attached || (is_written && !s->machine.drops_flushes) ?
		"Writeback" :
		"Unsafe");
}

static void
limit_drive(const struct monitor_start *s, const char *path, const char *id)
{
	call("PATCH", path, "{ss so}", "drive_id", id, "rate_limiter",
	    limiter(s->disk_rate));
}

/* The bitmap has x for each bit of ecx that stays as it is. */
static json_t *
cpuid_change(const char *leaf, const char *bitmap)
{
	return (
	    json_pack("{ss ss si s[{ss ss}]}", "leaf", leaf, "subleaf", "0x0",
		"flags", 0, "modifiers", "register", "ecx", "bitmap", bitmap));
}

/* Without VMX and SVM, a guest cannot reach KVM's code for nesting. */
static void
forbid_nesting(void)
{
	call("PUT", "/cpu-config", "{s[oo]}", "cpuid_modifiers",
	    cpuid_change("0x1", "0b0xxxxx"),
	    cpuid_change("0x80000001", "0b0xx"));
}

static void
boot(const struct monitor_start *s)
{
	call("PUT", "/machine-config", "{si sI sb}", "vcpu_count",
	    (int)s->machine.cpus, "mem_size_mib",
	    (json_int_t)(s->machine.memory / MIB), "track_dirty_pages", 1);
	forbid_nesting();
	call("PUT", "/boot-source", "{ss ss ss+++}", "kernel_image_path",
	    FIRECRACKER_KERNEL, "initrd_path", FIRECRACKER_INITRAMFS,
	    "boot_args", KERNEL_OPTIONS,
	    s->machine.is_inspector ? INSPECTOR_OPTION : "", " ",
	    s->kernel_options);
	each_drive(s, add_drive);
	call("PUT", "/network-interfaces/net", "{ss ss ss}", "iface_id", "net",
	    "host_dev_name", NET_TAP, "guest_mac", NET_GUEST_MAC);

	/* Never inflated: it is how the guest hands back what it has freed. */
	call("PUT", "/balloon", "{si sb sb}", "amount_mib", 0, "deflate_on_oom",
	    0, "free_page_reporting", 1);
	call("PUT", "/actions", "{ss}", "action_type", "InstanceStart");
}

static void
restore(void)
{
	call("PUT", "/snapshot/load", "{ss s{ss ss} sb sb}", "snapshot_path",
	    FIRECRACKER_SAVED_STATE, "mem_backend", "backend_type", "File",
	    "backend_path", FIRECRACKER_SAVED_MEMORY, "track_dirty_pages", 1,
	    "resume_vm", 1);
}

static const char *
firecracker_start(const struct monitor_start *s)
{
	if (s->restore)
		restore();
	else
		boot(s);

	/* Even if there are none: a snapshot holds the limits of its day. */
	each_drive(s, limit_drive);
	call("PATCH", "/network-interfaces/net", "{ss so so}", "iface_id",
	    "net", "rx_rate_limiter", limiter(s->network_rate),
	    "tx_rate_limiter", limiter(s->network_rate));
	return (outcome());
}

static const char *
firecracker_pause(void)
{
	call("PATCH", "/vm", "{ss}", "state", "Paused");
	return (outcome());
}

static const char *
firecracker_resume(void)
{
	call("PATCH", "/vm", "{ss}", "state", "Resumed");
	return (outcome());
}

/*
 * Each is written over the last, so the file has every page that changed since
 * the cell began, whichever snapshots were kept.
 */
static const char *
firecracker_save(const struct monitor_save *save)
{
	extra_wait = save->wait;
	call("PUT", "/snapshot/create", "{ss ss ss}", "snapshot_type",
	    save->whole ? "Full" : "Diff", "snapshot_path", "/state",
	    "mem_file_path", "/memory");
	extra_wait = 0;
	return (outcome());
}

const struct driver firecracker_driver = { firecracker_start, firecracker_pause,
	firecracker_resume, firecracker_save };
