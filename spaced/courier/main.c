/*
 * A courier.  It holds the store's key and the snapshot key, the host's
 * network, and the files that the engine gives it.  It waits for the store so
 * that no event loop has to, and trusts it with nothing but keeping objects.
 */

#include <sys/ioctl.h>
#include <sys/socket.h>

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <netdb.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <openssl/ssl.h>

#include "base/util.h"
#include "confine/confine.h"
#include "ipc/attr.h"
#include "ipc/msg.h"
#include "ipc/role.h"
#include "jobs.h"
#include "manifest.h"
#include "s3.h"
#include "trouble.h"

#define JOB_MAX (sizeof(struct courier_job) + COURIER_RECORD_MAX)

/* clang-format off */
static const struct syscall_rule courier_syscalls[] = {
	/* The engine's files. */
	ALLOW(pread64), ALLOW(pwrite64), ALLOW(ftruncate),
	ALLOW(fsync), ALLOW(fstatfs),
	SYSCALLS_END,
};
/* clang-format on */

static int files[CARGO_FILES];
static struct stack stacks[LAYERED];
static struct offer *others; /* pins, or folders */
static size_t nothers;

static void heed_parent(void);

/* Returns the descriptor that came with the message. */
static int
hear_parent(void)
{
	struct attr key = { 0 }, roots = { 0 };
	struct buf store = { 0 };
	struct attrs list;
	struct msg msg;

	if (msg_read(ROLE_FD, &msg, &store, MSG_MAX) != 1)
		_exit(0);
	if (attrs_parse(&list, msg.data, msg.len) == -1)
		fatalx("parent: invalid message");
	if (msg.type == COURIER_SETUP) {
		attrs_next(&list, SETUP_SNAPSHOT_KEY, &key);
		attrs_next(&list, SETUP_ROOTS, &roots);
		seal_init(key.value, key.len);
		s3_init(&(struct s3_config){ attrs_string(&list, SETUP_URL),
		    attrs_string(&list, SETUP_REGION), roots.value, roots.len,
		    attrs_count(&list, SETUP_VIRTUAL) > 0, heed_parent });
	}
	s3_use_key(attrs_string(&list, SETUP_STORE_KEY),
	    attrs_string(&list, SETUP_TOKEN));
	buf_wipe(&store);
	return (msg.fd);
}

/* A job may outlast its session token. */
static void
heed_parent(void)
{
	while (poll(&(struct pollfd){ ROLE_FD, POLLIN }, 1, 0) == 1)
		hear_parent();
}

static void
keep_file(const struct msg *msg)
{
	uint64_t number = 0;

	if (msg->type == COURIER_FILE && msg->id < CARGO_FILES) {
		fd_close(&files[msg->id]);
		files[msg->id] = msg->fd;
		return;
	}
	if (msg->type == COURIER_LAYER && msg->id < LAYERED &&
	    stack_add(&stacks[msg->id], msg->fd) == 0)
		return;
	if (msg->type == COURIER_PIN && msg->len == sizeof(number))
		memcpy(&number, msg->data, sizeof(number));
	else if (msg->type != COURIER_FOLDER)
		fatalx("engine: invalid message");
	others = xreallocarray(others, nothers + 1, sizeof(*others));
	others[nothers++] = (struct offer){ number, msg->fd };
}

static void
close_files(void)
{
	for (size_t i = 0; i < nitems(files); i++)
		fd_close(&files[i]);
	for (size_t i = 0; i < nitems(stacks); i++)
		stack_close(&stacks[i]);
	while (nothers > 0)
		fd_close(&others[--nothers].fd);
}

static int
receive(const char *id)
{
	if (job_receive(id, files) == -1)
		return (-1);
	for (size_t i = 0; i < nothers; i++)
		if (fsync(others[i].fd) == -1)
			return (trouble(
			    "cannot sync state_dir: %s", strerror(errno)));
	return (0);
}

static int
answer_number(int (*job)(uint64_t *), struct buf *answer)
{
	uint64_t number;
	int rv = job(&number);

	buf_add(answer, &number, sizeof(number));
	return (rv);
}

/* Ids become parts of URLs. */
static int
is_valid(const struct courier_job *job)
{
	for (size_t i = 0; i < COURIER_BASES; i++)
		if (job->bases[i][0] != '\0' &&
		    !has_shape(job->bases[i], ID_SHAPE))
			return (0);
	if (job->shared[PART_DISK] > 0 && job->bases[0][0] == '\0')
		return (0);
	return (has_shape(job->id, ID_SHAPE));
}

static int
do_job(const struct msg *msg, struct buf *answer)
{
	struct courier_job job;

	if (msg->len < sizeof(job))
		fatalx("engine: invalid message");
	memcpy(&job, msg->data, sizeof(job));
	if (msg->type != COURIER_SWEEP && msg->type != COURIER_SURVEY &&
	    !is_valid(&job))
		return (trouble("that is not the id of a snapshot"));
	switch (msg->type) {
	case COURIER_SEND:
		return (job_send(&job, &(struct sources){ files, stacks },
		    (const char *)msg->data + sizeof(job),
		    msg->len - sizeof(job)));
	case COURIER_DESCRIBE:
		return (job_describe(job.id, others, nothers, answer));
	case COURIER_RECEIVE:
		return (receive(job.id));
	case COURIER_REMOVE:
		return (job_remove(job.id));
	case COURIER_SWEEP:
		return (answer_number(job_sweep, answer));
	case COURIER_SURVEY:
		return (answer_number(job_survey, answer));
	case COURIER_CHECK:
		return (job_check(job.id, job.round));
	default:
		fatalx("engine: invalid message");
	}
}

static void
work(int engine, const struct msg *msg)
{
	static const enum courier_msg failures[] = {
		[BLAME_JOB] = COURIER_FAILED,
		[BLAME_OUTAGE] = COURIER_OUTAGE,
		[BLAME_DAMAGE] = COURIER_DAMAGED,
		[BLAME_FOREIGN] = COURIER_FAILED,
	};
	struct buf answer = { 0 };
	int rv = do_job(msg, &answer);

	close_files();
	if (rv == -1)
		msg_write(engine, failures[trouble_blamed()], 0, -1,
		    trouble_text(), strlen(trouble_text()));
	else
		msg_write(engine, COURIER_DONE, 0, -1, answer.data, answer.len);
	buf_free(&answer);
	malloc_trim(0);
}

/* On trial (role.h): start libcurl, and look a name up. */
static _Noreturn void
stand_trial(void)
{
	struct addrinfo *list;

	s3_init(&(struct s3_config){ "https://" TRIAL_HOST "/bucket", "none" });
	if (getaddrinfo(TRIAL_HOST, NULL, NULL, &list) == 0)
		freeaddrinfo(list);
	_exit(0);
}

int
main(int argc, char *argv[])
{
	uid_t uid = role_init(argc, argv);
	struct buf store = { 0 };
	struct msg msg;
	int engine;

	/* Or OpenSSL would look for its configuration later. */
	OPENSSL_init_ssl(OPENSSL_INIT_LOAD_CONFIG, NULL);

	confine_root();
	confine_user(uid, 0, 0);
	confine_files((struct file_rule[]){ { "/", FILES_READ }, { NULL } });
	confine_syscalls((const struct syscall_rule *[]){
	    syscalls_base, syscalls_curl, courier_syscalls, NULL });

	if (role_is_on_trial())
		stand_trial();
	engine = hear_parent();
	for (size_t i = 0; i < nitems(files); i++)
		files[i] = -1;
	for (;;) {
		struct pollfd fds[] = { { ROLE_FD, POLLIN },
			{ engine, POLLIN } };

		if (poll(fds, nitems(fds), -1) == -1)
			continue;
		if (fds[0].revents != 0)
			hear_parent();
		else if (msg_read(engine, &msg, &store, JOB_MAX) != 1)
			_exit(0);
		else if (msg.fd != -1)
			keep_file(&msg);
		else if (msg.type == COURIER_CANCEL)
			close_files();
		else
			work(engine, &msg);
	}
}
