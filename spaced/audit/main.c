/*
 * The audit process.  It has no privilege and can open nothing: the parent
 * hands it the log.  It takes the engine's word for what happened and for who
 * may read what, but not for the form of either.
 */

#include <sys/socket.h>

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/record.h"
#include "base/util.h"
#include "confine/confine.h"
#include "ipc/loop.h"
#include "ipc/peer.h"
#include "ipc/role.h"
#include "reader.h"
#include "refusals.h"
#include "uplinks.h"
#include "writer.h"

static const struct syscall_rule syscalls_audit[] = {
	/* The log and the head file. */
	ALLOW(pread64),
	ALLOW(pwrite64),
	ALLOW(fdatasync),
	ALLOW(ftruncate), /* half-written lines */
	ALLOW(fstatfs),	  /* free space */
	ALLOW_IF(newfstatat, 3, AT_EMPTY_PATH),
	SYSCALLS_END,
};

static struct peer *parent, *engine;
static int head_fd = -1, engine_sock = -1;
static int has_failed;

static void
report_health(void)
{
	const char *trouble = writer_trouble();

	if (engine != NULL)
		peer_sendf(engine, AUDIT_HEALTH, 0, "%s",
		    trouble != NULL ? trouble : "");
	uplinks_report_health();
}

static _Noreturn void
on_finished(void)
{
	refusals_finish();
	_exit(writer_finish() == 0 && !has_failed ? 0 : 1);
}

static void
finish(const char *who, const char *why)
{
	if (why != NULL) {
		log_warnx("%s: %s", who, why);
		has_failed = 1;
	}
	uplinks_finish(on_finished);
}

static int
engine_event(void *arg UNUSED, struct msg *msg)
{
	const char *name;
	json_t *event;

	if ((event = line_event(msg->data, msg->len)) == NULL)
		return (-1);
	name = record_text_or(event, "event", NULL);
	if (strcmp(name, "refuse") == 0)
		refusals_add(event);
	else
		writer_add(event);
	return (0);
}

static int
engine_read(void *arg UNUSED, struct msg *msg)
{
	struct audit_read request;

	memcpy(&request, msg->data, sizeof(request));
	if (memchr(request.client, '\0', sizeof(request.client)) == NULL ||
	    memchr(request.sandbox, '\0', sizeof(request.sandbox)) == NULL)
		return (-1);
	reader_start(msg->fd, &request);
	msg->fd = -1;
	return (0);
}

static int
engine_uplink(void *arg UNUSED, struct msg *msg)
{
	return (uplinks_add(msg));
}

static int
engine_count(void *arg UNUSED, struct msg *msg UNUSED)
{
	peer_send(engine, AUDIT_VERDICTS, 0, -1, uplinks_verdicts(),
	    sizeof(struct audit_verdicts));
	return (0);
}

static void
engine_closed(void *arg UNUSED, const char *why)
{
	finish("engine", why);
}

static int
parent_head(void *arg UNUSED, struct msg *msg)
{
	if (head_fd != -1)
		return (-1);
	head_fd = msg->fd;
	msg->fd = -1;
	return (0);
}

static int
parent_log(void *arg UNUSED, struct msg *msg)
{
	static const struct writer_ops ops = { readers_wake, report_health };

	if (head_fd == -1)
		return (-1);
	if (writer_file() == NULL)
		writer_start(head_fd, msg->fd, &ops);
	else
		writer_reopen(msg->fd);
	msg->fd = -1;
	return (0);
}

static int
parent_engine(void *arg UNUSED, struct msg *msg)
{
	static const struct peer_handler handlers[] = {
		{ AUDIT_EVENT, BODY_UPTO(AUDIT_EVENT_MAX), NO_FD,
		    engine_event },
		{ AUDIT_READ, BODY_IS(struct audit_read), WITH_FD,
		    engine_read },
		{ AUDIT_UPLINK, BODY_UPTO(AUDIT_EVENT_MAX), WITH_FD,
		    engine_uplink },
		{ AUDIT_COUNT, BODY_NONE, NO_FD, engine_count },
		{ 0 },
	};
	static const struct peer_ops ops = { "engine", handlers,
		engine_closed };

	if (writer_file() == NULL || engine != NULL)
		return (-1);
	engine_sock = msg->fd;
	msg->fd = -1;
	engine = peer_new(engine_sock, &ops, NULL);
	if (writer_trouble() != NULL)
		report_health();
	return (0);
}

static void
parent_closed(void *arg UNUSED, const char *why)
{
	/* What the engine has sent can still be read, and then comes the end.
	 */
	if (why != NULL || engine == NULL ||
	    shutdown(engine_sock, SHUT_RD) == -1)
		finish("parent", why);
	peer_free(parent);
	parent = NULL;
}

int
main(int argc, char *argv[])
{
	static const struct peer_handler handlers[] = {
		{ AUDIT_HEAD, BODY_NONE, WITH_FD, parent_head },
		{ AUDIT_LOG, BODY_NONE, WITH_FD, parent_log },
		{ AUDIT_ENGINE, BODY_NONE, WITH_FD, parent_engine },
		{ 0 },
	};
	static const struct peer_ops ops = { "parent", handlers,
		parent_closed };
	static const struct syscall_rule *const syscalls[] = { syscalls_base,
		syscalls_loop, syscalls_audit, NULL };
	uid_t uid = role_init(argc, argv);

	/* Left to itself, jansson would open /dev/urandom at first use. */
	json_object_seed(0);
	line_init();
	parent = peer_new(ROLE_FD, &ops, NULL);

	confine_root();
	confine_user(uid, 0, 0);
	confine_files(NULL);
	confine_syscalls(syscalls);
	loop_run();
}
