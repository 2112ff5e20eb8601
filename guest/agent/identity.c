/*
 * The guest's clock, randomness, names and environment.  Runs as the guest's
 * root and trusts the host.  Every create waits for this.
 */

#include <sys/ioctl.h>
#include <sys/random.h>
#include <sys/time.h>
#include <linux/random.h>

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/util.h"
#include "proto/gateway.h"
#include "proto/net.h"
#include "boot.h"
#include "etc.h"
#include "identity.h"

#define NANOSECONDS	1000000000
#define SEED_MAX	256
#define ID_SIZE		16
#define ID_LINE_SIZE	(2 * ID_SIZE + 1)
#define RUN_FOLDER	"/run/spaced"
#define GENERATION_PATH RUN_FOLDER "/generation"
#define UNCLAIMED_NAME	"spaced"
#define RESOLV_CONF                                                  \
	"# A name that the egress policy denies does not resolve.\n" \
	"# To see what was denied, and why: curl " GATEWAY_WHY "\n"  \
	"nameserver " NET_HOST_ADDR "\n"

/* /etc/profile resets PATH, so one that a client gave is put back after it. */
#define PROFILE_FOLDER "/etc/profile.d"
#define PROFILE_PATH   PROFILE_FOLDER "/zz-spaced-path.sh"
#define PROFILE_TEXT                                                         \
	"if [ \"${SPACED_PATH+set}\" ]; then export PATH=\"$SPACED_PATH\"; " \
	"fi\n"

static int random_fd, generation_fd;
static struct buf environment;

/* The workload may have made a file unwritable; the claim stands anyway. */
static void
update_file(const char *path, const void *data, size_t len)
{
	if (etc_write(path, data, len) == -1)
		log_warn("cannot write %s", path);
}

static int
set_host_name(const char *name)
{
	char line[HOST_NAME_MAX + 2], *hosts;
	struct buf renamed = { 0 };

	if (sethostname(name, strlen(name)) == -1)
		return (-1);
	update_file(
	    "/etc/hostname", line, snprintf(line, sizeof(line), "%s\n", name));
	if ((hosts = etc_read("/etc/hosts")) != NULL) {
		etc_rename_host(&renamed, hosts, name);
		update_file("/etc/hosts", renamed.data, renamed.len);
	}
	buf_free(&renamed);
	free(hosts);
	return (0);
}

static void
format_id(char line[ID_LINE_SIZE], const unsigned char id[ID_SIZE])
{
	static const char digits[] = "0123456789abcdef";

	for (size_t i = 0; i < ID_SIZE; i++) {
		*line++ = digits[id[i] >> 4];
		*line++ = digits[id[i] & 0xf];
	}
	*line = '\n';
}

/*
 * From the sandbox's random id, by FNV-1a, so that one that is renamed, rolled
 * back or booted cold is still the same machine.
 */
static void
write_machine_id(const char *sandbox)
{
	unsigned char id[ID_SIZE] = { 0 };
	uint64_t hash = 0xcbf29ce484222325;
	char line[ID_LINE_SIZE];

	for (size_t i = 0; i < sizeof(id); i += sizeof(hash)) {
		for (const char *p = sandbox; *p != '\0'; p++)
			hash = (hash ^ (unsigned char)*p) * 0x100000001b3;
		memcpy(id + i, &hash, sizeof(hash));
	}
	format_id(line, id);
	update_file("/etc/machine-id", line, sizeof(line));
}

/* In place, so that a program can map the file and look at it for nothing. */
static void
write_generation(const unsigned char value[ID_SIZE])
{
	char line[ID_LINE_SIZE];

	format_id(line, value);
	if (pwrite(generation_fd, line, sizeof(line), 0) == -1)
		log_warn("cannot write " GENERATION_PATH);
}

void
identity_init(void)
{
	static const char *const files[] = { "/etc/hostname", "/etc/hosts",
		"/etc/machine-id", "/etc/resolv.conf" };
	char target;

	random_fd = boot_check(
	    open("/dev/urandom", O_WRONLY | O_CLOEXEC), "open /dev/urandom");
	/* Images link these to the files of daemons that will not run. */
	for (size_t i = 0; i < nitems(files); i++)
		if (readlink(files[i], &target, sizeof(target)) != -1)
			unlink(files[i]);
	update_file("/etc/resolv.conf", RESOLV_CONF, strlen(RESOLV_CONF));
	if (access(PROFILE_FOLDER, F_OK) == 0)
		update_file(PROFILE_PATH, PROFILE_TEXT, strlen(PROFILE_TEXT));
	boot_check(set_host_name(UNCLAIMED_NAME), "set the host name");
	write_machine_id(UNCLAIMED_NAME);
	boot_make_folders(RUN_FOLDER);
	generation_fd = boot_check(
	    open(GENERATION_PATH, O_WRONLY | O_CREAT | O_CLOEXEC, 0444),
	    "make " GENERATION_PATH);
	write_generation((const unsigned char[ID_SIZE]){ 0 });
}

int
identity_set_clock(const struct attrs *request)
{
	uint64_t now = attrs_number(request, A_TIME, 0);
	struct timespec ts = { now / NANOSECONDS, now % NANOSECONDS };

	return (now == 0 ? 0 : clock_settime(CLOCK_REALTIME, &ts));
}

/*
 * The host's time is late by however long it took to come.  So a clock that
 * seems ahead may be right, and is set back only past any likely delay.
 */
int
identity_adjust_clock(const struct attrs *request)
{
	const int64_t most_behind = 500, most_ahead = 10000; /* milliseconds */
	uint64_t now = attrs_number(request, A_TIME, 0);
	int64_t behind = (int64_t)(now / 1000000) - wall_ms();

	if (now == 0 || behind > most_behind || -behind > most_ahead)
		return (identity_set_clock(request));
	return (adjtime(
	    &(struct timeval){ behind / 1000, behind % 1000 * 1000 }, NULL));
}

static int
reseed(const struct attrs *request)
{
	union {
		struct rand_pool_info info;
		char bytes[sizeof(struct rand_pool_info) + SEED_MAX];
	} pool;
	struct attr seed = { 0 };

	if (!attrs_next(request, A_SEED, &seed) || seed.len == 0) {
		errno = EINVAL;
		return (-1);
	}
	pool.info.buf_size = seed.len < SEED_MAX ? seed.len : SEED_MAX;
	pool.info.entropy_count = pool.info.buf_size * CHAR_BIT;
	memcpy(pool.info.buf, seed.value, pool.info.buf_size);
	if (ioctl(random_fd, RNDADDENTROPY, &pool) == -1)
		return (-1);
	return (ioctl(random_fd, RNDRESEEDCRNG));
}

static void
set_environment(const struct attrs *request, const char *id, const char *name)
{
	char *own = xasprintf("SPACED_SANDBOX=%s", id);
	char *host = xasprintf("HOSTNAME=%s", name);

	buf_drop(&environment, environment.len);
	attr_add_string(&environment, A_ENV, host);
	ATTR_FOREACH(a, request, A_ENV)
		attr_add(&environment, A_ENV, a.value, a.len);
	attr_add_string(&environment, A_ENV, own);
	free(host);
	free(own);
}

const char *
identity_claim(const struct attrs *request)
{
	const char *id = attrs_string(request, A_SANDBOX);
	const char *name = attrs_string(request, A_NAME);
	unsigned char fresh[ID_SIZE];

	if (reseed(request) == -1 || getrandom(fresh, sizeof(fresh), 0) == -1)
		return ("reseed");
	if (name == NULL)
		name = id;
	if (set_host_name(name) == -1)
		return ("set the host name");
	set_environment(request, id, name);
	write_machine_id(id);
	write_generation(fresh);
	return (NULL);
}

struct attrs
identity_environment(void)
{
	return ((struct attrs){ environment.data, environment.len });
}
