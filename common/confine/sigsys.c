/*
 * The kernel's records of kills by seccomp.  Only numbers are taken from them.
 * A process chooses its own name, but the kernel writes one with spaces in hex.
 */

#include <sys/socket.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/netlink.h>

#include <arpa/inet.h>

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <seccomp.h>

#include "base/util.h"
#include "confine/sigsys.h"

#define RECORD_SIZE 9216 /* more than either source gives at once */
#define LOG_MARK    ";audit: type=1326 "

static struct sigsys recent[64];
static size_t nkills;
static int audit = -1, kmsg = -1;

static int
field(const char *text, const char *key, int base, uint32_t max, uint32_t *n)
{
	unsigned long value;
	char *end;

	if ((text = strstr(text, key)) == NULL)
		return (-1);
	text += strlen(key);
	if ((value = strtoul(text, &end, base)) > max || end == text ||
	    *end != ' ')
		return (-1);
	*n = value;
	return (0);
}

int
sigsys_parse(const char *text, struct sigsys *record)
{
	uint32_t pid, sig, arch, call;

	if (field(text, " pid=", 10, INT_MAX, &pid) == -1 ||
	    field(text, " sig=", 10, INT_MAX, &sig) == -1 || sig != SIGSYS ||
	    field(text, " arch=", 16, UINT32_MAX, &arch) == -1 ||
	    field(text, " syscall=", 10, INT_MAX, &call) == -1)
		return (-1);
	*record = (struct sigsys){ pid, arch, call };
	return (0);
}

/* It hears nothing outside the host's own network namespace. */
static int
open_audit(void)
{
	const struct sockaddr_nl group = { .nl_family = AF_NETLINK,
		.nl_groups = 1U << (AUDIT_NLGRP_READLOG - 1) };
	struct sock_filter only_seccomp[] = {
		BPF_STMT(BPF_LD | BPF_H | BPF_ABS,
		    offsetof(struct nlmsghdr, nlmsg_type)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, htons(AUDIT_SECCOMP), 0, 1),
		BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
		BPF_STMT(BPF_RET | BPF_K, 0),
	};
	const struct sock_fprog filter = { nitems(only_seccomp), only_seccomp };
	int fd;

	if ((fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC,
		 NETLINK_AUDIT)) != -1 &&
	    (setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter,
		 sizeof(filter)) == -1 ||
		bind(fd, (const struct sockaddr *)&group, sizeof(group)) == -1))
		fd_close(&fd);
	return (fd);
}

static int
open_kmsg(void)
{
	return (open("/dev/kmsg", O_RDONLY | O_NONBLOCK | O_CLOEXEC));
}

int
sigsys_listen(void)
{
	if (audit == -1)
		audit = open_audit();
	if (kmsg == -1 && (kmsg = open_kmsg()) != -1)
		lseek(kmsg, 0, SEEK_END);
	return (audit);
}

/* Returns the length of the next record, or 0.  Both errors mean a gap. */
static size_t
read_record(int fd, char text[RECORD_SIZE])
{
	ssize_t n;

	while ((n = read(fd, text, RECORD_SIZE - 1)) == -1)
		if (errno != EPIPE && errno != ENOBUFS)
			return (0);
	text[n] = '\0';
	return (n);
}

static void
keep(const char *text)
{
	if (sigsys_parse(text, &recent[nkills % nitems(recent)]) == 0)
		nkills++;
}

void
sigsys_collect(void)
{
	char text[RECORD_SIZE];

	while (read_record(audit, text) > NLMSG_HDRLEN)
		keep(text + NLMSG_HDRLEN);
}

static const struct sigsys *
find(pid_t pid)
{
	char text[RECORD_SIZE];
	const char *message;

	while (read_record(kmsg, text) > 0)
		if ((message = strchr(text, ';')) != NULL &&
		    strncmp(message, LOG_MARK, strlen(LOG_MARK)) == 0)
			keep(message);
	sigsys_collect();
	for (size_t age = 1; age <= nkills && age <= nitems(recent); age++)
		if (recent[(nkills - age) % nitems(recent)].pid == pid)
			return (&recent[(nkills - age) % nitems(recent)]);
	return (NULL);
}

int
sigsys_is_known(pid_t pid)
{
	return (find(pid) != NULL);
}

/* One who has not listened can still search the log from its start. */
void
sigsys_wait(pid_t pid)
{
	if (kmsg == -1 && (kmsg = open_kmsg()) == -1 && audit == -1)
		return;
	for (int i = 0; i < SIGSYS_TRIES && !sigsys_is_known(pid); i++)
		usleep(SIGSYS_PAUSE * 1000);
}

const char *
sigsys_strsignal(pid_t pid, int sig)
{
	static char text[128];
	const struct sigsys *record;
	char *name;

	if (sig != SIGSYS)
		return (strsignal(sig));
	if ((record = find(pid)) == NULL)
		return ("Bad system call, whose number may be in dmesg");
	if ((name = seccomp_syscall_resolve_num_arch(
		 record->arch, record->call)) == NULL)
		name = xasprintf("number %d", record->call);
	snprintf(text, sizeof(text),
	    "Bad system call: %s, which its seccomp filter forbids", name);
	free(name);
	return (text);
}
