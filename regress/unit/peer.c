/* Message channels in the event loop, over the smallest socket buffers. */

#include <sys/eventfd.h>
#include <sys/socket.h>

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ipc/loop.h"
#include "ipc/peer.h"
#include "common.h"

#define BODY_MAX 20000

enum { PLAIN = 1, CARRIER, INVALID, FREE, PAUSE };

struct end {
	struct peer *peer;
	uint32_t received;
	int closed, drained;
	const char *why;
};

static struct end near, far;
static int sock, descriptors; /* sock is near's */
static unsigned char body[BODY_MAX + 256];

/* A message's id counts up, and decides its body and its descriptor's value. */
static int
on_message(void *arg, struct msg *msg)
{
	struct end *end = arg;
	eventfd_t value;

	assert_int_equal(msg->id, end->received++);
	if (msg->type == FREE) {
		peer_free(end->peer);
		end->peer = NULL;
	}
	if (msg->type == PAUSE)
		peer_pause(end->peer);
	assert_true(memcmp(msg->data, body + msg->id % 256, msg->len) == 0);
	if (msg->type == CARRIER) {
		assert_int_equal(eventfd_read(msg->fd, &value), 0);
		assert_int_equal(value, msg->id + 1);
	}
	return (msg->type == INVALID ? -1 : 0);
}

static void
on_closed(void *arg, const char *why)
{
	struct end *end = arg;

	end->closed++;
	end->why = why;
	peer_free(end->peer);
	end->peer = NULL;
}

static void
on_drained(void *arg)
{
	((struct end *)arg)->drained++;
}

static const struct peer_handler handlers[] = {
	{ PLAIN, BODY_UPTO(BODY_MAX), NO_FD, on_message },
	{ CARRIER, BODY_UPTO(BODY_MAX), WITH_FD, on_message },
	{ INVALID, BODY_NONE, NO_FD, on_message },
	{ FREE, BODY_IS(uint64_t), NO_FD, on_message },
	{ PAUSE, BODY_UPTO(BODY_MAX), NO_FD, on_message },
	{ 0 },
};
static const struct peer_ops ops = { "test", handlers, on_closed, on_drained };

static int
setup(void **state UNUSED)
{
	int pair[2], tiny = 1;

	loop_base();
	descriptors = open_descriptors();
	if (socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == -1 ||
	    setsockopt(pair[0], SOL_SOCKET, SO_SNDBUF, &tiny, sizeof(tiny)))
		return (-1);
	sock = pair[0];
	near = (struct end){ peer_new(pair[0], &ops, &near) };
	far = (struct end){ peer_new(pair[1], &ops, &far) };
	return (0);
}

static int
teardown(void **state UNUSED)
{
	peer_free(near.peer);
	peer_free(far.peer);
	return (open_descriptors() != descriptors ? -1 : 0);
}

static void
turn(int times)
{
	while (times-- > 0)
		event_base_loop(loop_base(), EVLOOP_ONCE | EVLOOP_NONBLOCK);
}

static int
descriptor_for(uint32_t id)
{
	return (eventfd(id + 1, EFD_NONBLOCK));
}

static void
say(uint32_t type, uint32_t id, size_t len)
{
	peer_send(near.peer, type, id,
	    type == CARRIER ? descriptor_for(id) : -1, body + id % 256, len);
}

static void
say_raw(const void *data, size_t len, int with_fd)
{
	struct iovec iov = { (void *)data, len };
	int fd = with_fd ? descriptor_for(0) : -1;

	assert_int_equal(msg_send_bytes(sock, &iov, 1, fd, 0), len);
	fd_close(&fd);
	turn(3);
}

static void
delivers_in_order_whatever_the_timing(void **state UNUSED)
{
	static const uint32_t types[] = { PLAIN, CARRIER, CARRIER, PAUSE };
	const uint32_t count = 3000;

	for (uint32_t id = 0; id < count; id++) {
		say(types[random_below(nitems(types))], id,
		    random_below(random_below(4) == 0 ? BODY_MAX : 20));
		if (random_below(5) == 0)
			peer_flush(near.peer);
		for (int n = random_below(6); n > 0; n--) {
			assert_false(far.closed);
			if (random_below(8) == 0)
				peer_pause(far.peer);
			else
				peer_resume(far.peer);
			turn(random_below(3));
		}
	}
	for (int i = 0; i < 100000 && far.received < count && !far.closed;
	     i++) {
		peer_resume(far.peer);
		turn(1);
	}
	assert_int_equal(far.received, count);
	assert_int_equal(peer_queued(near.peer), 0);
	assert_true(near.drained > 0 && !near.closed && !far.closed);
}

static void
takes_a_byte_at_a_time(void **state UNUSED)
{
	struct msg_header header = { 1, CARRIER, MSG_HAS_FD };

	for (size_t i = 0; i < sizeof(header); i++)
		say_raw((char *)&header + i, 1, i == 0);
	assert_int_equal(far.received, 0);
	say_raw(body, 1, 0);
	assert_true(far.received == 1 && !far.closed);
}

static void
drops_one_who_breaks_the_protocol(void **state)
{
	static const struct {
		struct msg_header header;
		int with_fd;
		const char *why;
	} cases[] = {
		{ { 0, 99 }, 1, "unknown message" },
		{ { 0, 0 }, 0, "unknown message" },
		{ { UINT32_MAX, PLAIN }, 0, "message of the wrong size" },
		{ { 7, FREE }, 0, "message of the wrong size" },
		{ { 0, PLAIN, 2 }, 0, "message with the wrong flags" },
		{ { 0, PLAIN, MSG_HAS_FD }, 1, "message with the wrong flags" },
		{ { 0, CARRIER }, 0, "message with the wrong flags" },
		{ { 0, CARRIER, MSG_HAS_FD }, 0, "descriptor missing" },
		{ { 0, PLAIN }, 1, "surplus descriptor" },
		{ { 0, INVALID }, 0, "invalid message" },
	};

	for (size_t i = 0; i < nitems(cases); i++) {
		say_raw(&cases[i].header, sizeof(cases[i].header),
		    cases[i].with_fd);
		assert_int_equal(far.closed, 1);
		assert_string_equal(far.why, cases[i].why);
		assert_int_equal(teardown(state), 0);
		assert_int_equal(setup(state), 0);
	}
}

static void
hoards_no_descriptors(void **state UNUSED)
{
	struct msg_header header = { 100, CARRIER, MSG_HAS_FD };

	say_raw(&header, sizeof(header), 1);
	for (int i = 0; i < 2 && !far.closed; i++)
		say_raw(body + i, 1, 1);
	assert_true(far.closed && far.received == 0);
	assert_string_equal(far.why, "surplus descriptor");
}

/* Otherwise a later message that lacks one could claim it. */
static void
refuses_a_descriptor_sent_early(void **state UNUSED)
{
	struct msg_header two[] = { { 0, PLAIN },
		{ 0, CARRIER, MSG_HAS_FD, 1 } };

	say_raw(two, 1, 1);
	if (!far.closed)
		say_raw((char *)two + 1, sizeof(two) - 1, 0);
	assert_true(far.closed && far.received <= 1);
	assert_string_equal(far.why, "surplus descriptor");
}

static void
may_be_freed_by_its_handler(void **state UNUSED)
{
	say(FREE, 0, sizeof(uint64_t));
	say(CARRIER, 1, 0);
	turn(5);
	assert_true(far.received == 1 && !far.closed && near.closed);
}

static void
hears_the_last_words_of_one_who_has_gone(void **state UNUSED)
{
	say(PAUSE, 0, 0);
	say(CARRIER, 1, 10);
	peer_send(far.peer, PLAIN, 0, -1, NULL, 0);
	peer_flush(far.peer);
	peer_flush(near.peer);
	peer_free(near.peer);
	near.peer = NULL;
	peer_send(far.peer, CARRIER, 1, descriptor_for(1), NULL, 0);
	turn(5);
	assert_true(far.received == 1 && !far.closed);
	peer_resume(far.peer);
	turn(5);
	assert_true(far.received == 2 && far.closed == 1);
	assert_null(far.why);
}

static void
drops_one_who_does_not_read(void **state UNUSED)
{
	peer_pause(far.peer);
	for (uint32_t id = 0; id <= PEER_QUEUE_MAX / BODY_MAX; id++)
		say(PLAIN, id, BODY_MAX);
	say(CARRIER, 0, 0);
	assert_false(near.closed);
	turn(2);
	assert_int_equal(near.closed, 1);
	assert_string_equal(near.why, "not reading its messages");
}

#define TEST(fn) cmocka_unit_test_setup_teardown(fn, setup, teardown)

int
main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(delivers_in_order_whatever_the_timing),
		TEST(takes_a_byte_at_a_time),
		TEST(drops_one_who_breaks_the_protocol),
		TEST(hoards_no_descriptors),
		TEST(refuses_a_descriptor_sent_early),
		TEST(may_be_freed_by_its_handler),
		TEST(hears_the_last_words_of_one_who_has_gone),
		TEST(drops_one_who_does_not_read),
	};

	for (size_t i = 0; i < sizeof(body); i++)
		body[i] = random_below(256);
	return (cmocka_run_group_tests(tests, NULL, NULL));
}
