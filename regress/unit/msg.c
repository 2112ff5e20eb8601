/* Messages on a blocking socket. */

#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ipc/msg.h"
#include "common.h"

static int pair[2], descriptors;
static struct buf store;

static int
setup(void **state UNUSED)
{
	descriptors = open_descriptors();
	return (socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
}

static int
teardown(void **state UNUSED)
{
	fd_close(&pair[0]);
	fd_close(&pair[1]);
	buf_free(&store);
	return (open_descriptors() != descriptors ? -1 : 0);
}

static void
send_raw(const void *data, size_t len, int fd)
{
	struct iovec iov = { (void *)data, len };

	assert_int_equal(msg_send_bytes(pair[0], &iov, 1, fd, 0), len);
}

static void
expect_error(int error)
{
	struct msg msg;

	assert_int_equal(msg_read(pair[1], &msg, &store, 16), -1);
	assert_int_equal(errno, error);
	assert_int_equal(msg.fd, -1);
}

static void
keeps_messages_apart(void **state UNUSED)
{
	struct msg msg;

	for (uint32_t i = 0; i < 4; i++)
		assert_int_equal(
		    msg_write(pair[0], i, ~i, i % 2 ? pair[0] : -1, "abc", i),
		    0);
	shutdown(pair[0], SHUT_WR);
	for (uint32_t i = 0; i < 4; i++) {
		assert_int_equal(msg_read(pair[1], &msg, &store, 3), 1);
		assert_true(msg.type == i && msg.id == ~i && msg.len == i);
		assert_memory_equal(msg.data, "abc", i);
		assert_int_equal(
		    fcntl(msg.fd, F_GETFD), i % 2 ? FD_CLOEXEC : -1);
		fd_close(&msg.fd);
	}
	assert_int_equal(msg_read(pair[1], &msg, &store, 3), 0);
}

static void
on_alarm(int sig UNUSED)
{
}

/* Signals cut the writes short, and the descriptor must still go only once. */
static void
survives_short_writes(void **state UNUSED)
{
	const struct itimerval often = { { 0, 200 }, { 0, 200 } };
	const struct sigaction action = { .sa_handler = on_alarm };
	unsigned char *body = xcalloc(4, MIB);
	int tiny = 1, status;
	struct msg msg;
	pid_t pid;

	for (size_t i = 0; i < 4 * MIB; i++)
		body[i] = i % 251;
	setsockopt(pair[0], SOL_SOCKET, SO_SNDBUF, &tiny, sizeof(tiny));
	if ((pid = fork()) == 0) {
		sigaction(SIGALRM, &action, NULL);
		setitimer(ITIMER_REAL, &often, NULL);
		_exit(msg_write(pair[0], 1, 2, pair[0], body, 4 * MIB));
	}
	fd_close(&pair[0]);
	assert_int_equal(msg_read(pair[1], &msg, &store, MSG_MAX), 1);
	assert_true(msg.len == 4 * MIB && memcmp(msg.data, body, msg.len) == 0);
	assert_int_equal(close(msg.fd), 0);
	assert_true(waitpid(pid, &status, 0) == pid && status == 0);
	free(body);
}

static void
refuses_too_much(void **state UNUSED)
{
	struct msg_header header = { 17, 1, MSG_HAS_FD };

	assert_int_equal(msg_write(pair[0], 1, 0, -1, "", MSG_MAX + 1), -1);
	assert_int_equal(errno, EMSGSIZE);
	send_raw(&header, sizeof(header), pair[0]);
	expect_error(EMSGSIZE);
}

static void
refuses_wrong_descriptors(void **state UNUSED)
{
	struct msg_header without = { 0, 1 }, with = { 1, 1, MSG_HAS_FD };

	send_raw(&without, sizeof(without), pair[0]);
	expect_error(EPROTO);
	send_raw(&with, sizeof(with), -1);
	send_raw("x", 1, -1);
	expect_error(EPROTO);
	send_raw(&with, sizeof(with), pair[0]);
	send_raw("x", 1, pair[0]);
	expect_error(EPROTO);
}

static void
refuses_two_descriptors_at_once(void **state UNUSED)
{
	struct msg_header header = { 0, 1, MSG_HAS_FD };
	struct iovec iov = { &header, sizeof(header) };
	union {
		struct cmsghdr cm;
		char bytes[CMSG_SPACE(sizeof(pair))];
	} control = { { CMSG_LEN(sizeof(pair)), SOL_SOCKET, SCM_RIGHTS } };
	struct msghdr mh = { NULL, 0, &iov, 1, &control, sizeof(control) };

	memcpy(CMSG_DATA(&control.cm), pair, sizeof(pair));
	assert_int_equal(sendmsg(pair[0], &mh, 0), sizeof(header));
	expect_error(EPROTO);
}

static void
notices_the_other_end_going(void **state UNUSED)
{
	struct msg_header header = { 5, 1, MSG_HAS_FD };

	send_raw(&header, sizeof(header), pair[1]);
	send_raw("abc", 3, -1);
	fd_close(&pair[0]);
	expect_error(EPROTO);
	assert_int_equal(msg_write(pair[1], 1, 0, -1, NULL, 0), -1);
	assert_int_equal(errno, EPIPE);
}

#define TEST(fn) cmocka_unit_test_setup_teardown(fn, setup, teardown)

int
main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(keeps_messages_apart),
		TEST(survives_short_writes),
		TEST(refuses_too_much),
		TEST(refuses_wrong_descriptors),
		TEST(refuses_two_descriptors_at_once),
		TEST(notices_the_other_end_going),
	};

	return (cmocka_run_group_tests(tests, NULL, NULL));
}
