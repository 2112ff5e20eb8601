/*
 * One whole connection to the API: routing, authentication, bodies and relays.
 * The input is a byte of flags, the size of a piece, and what the client sends.
 * That size also picks the code of the engine's errors.
 * The engine hears of a stranger only as a visitor, every answer is HTTP, and
 * the connection is gone once the client is.
 */

#include <sys/eventfd.h>
#include <sys/param.h>
#include <sys/socket.h>

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "http/http1.h"
#include "ipc/msg.h"
#include "ipc/wire.h"
#include "proto/api.h"
#include "proto/audit.h"
#include "proto/control.h"
#include "proto/ctl.h"
#include "proto/ctl_error.h"
#include "../../spaced/api/engine.h"
#include "../../spaced/api/keys.h"
#include "../../spaced/api/protocol.h"
#include "../../spaced/api/share.h"

#define INPUT_MAX (16 << 10) /* so that any message fits a socket's buffer */
#define CLIENT	  "agents"
#define KEY	  "e2b_the-key-in-the-seeds"
#define ID	  "0123456789ab"

#define STATE	     0x03 /* of the sandbox */
#define STRANGER     0x04 /* the client has a key that no input can know */
#define ENGINE_FAILS 0x08
#define BRIDGE_FAILS 0x10
#define REVOKES	     0x20 /* once all has been sent */
#define AS_PORT	     0x40 /* the bridge answers as for a port, and keeps it */

/* It will do for a sandbox and for a snapshot. */
#define SHOWN                                                                \
	"{\"id\":\"" ID "\",\"name\":\"box\",\"state\":\"%s\","              \
	"\"client\":\"" CLIENT "\","                                         \
	"\"template\":\"default\",\"lapse\":\"sleep\",\"labels\":{},"        \
	"\"groups\":[],\"created\":\"2026-01-01T00:00:00.000Z\",\"expires\"" \
	":\"2026-01-02T00:00:00.000Z\"}"

#define LOGGED                                                      \
	"{\"v\":1,\"seq\":7,\"time\":\"2026-01-01T00:00:00.000Z\"," \
	"\"event\":\"exec\",\"sandbox\":\"" ID "\",\"argv\":[\"ls\"]}\n"

static int flags, listener = -1, pending, client, engine, job = -1;
static struct buf answers, store;
static enum error_code failure; /* with ENGINE_FAILS */

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);
int __wrap_accept4(int, struct sockaddr *, socklen_t *, int);
int __wrap_setsockopt(int, int, int, const void *, socklen_t);

int
__wrap_accept4(int sock, struct sockaddr *sa, socklen_t *len, int how UNUSED)
{
	struct sockaddr_in sin = { AF_INET };
	eventfd_t count;

	memcpy(sa, &sin, *len = sizeof(sin));
	return (eventfd_read(sock, &count) == -1 ? -1 : pending);
}

int
__wrap_setsockopt(int fd UNUSED, int level UNUSED, int option UNUSED,
    const void *value UNUSED, socklen_t len UNUSED)
{
	return (0);
}

/* Returns one end, and leaves the other in *far. */
static int
make_pair(int type, int *far)
{
	int pair[2];

	if (socketpair(AF_UNIX, type, 0, pair) == -1)
		abort();
	*far = pair[1];
	return (pair[0]);
}

static void
give_key(int is_known)
{
	char key[] = KEY;
	struct buf body = { 0 };

	if (!is_known)
		arc4random_buf(key, sizeof(key));
	attr_add_string(&body, A_CLIENT, CLIENT);
	attr_add_string(&body, A_TEMPLATE, "default");
	attr_add_string(&body, A_GROUP, "mirrors");
	attr_add(&body, A_SEED, key, sizeof(key) - 1);
	keys_add(&(struct attrs){ body.data, body.len });
	keys_commit(share_revoke);
	buf_free(&body);
}

static void
answer_with_json(const struct msg *msg)
{
	static const char *const states[] = { "running", "paused", "failed",
		"ended" };
	int many = msg->type == CTL_LIST || msg->type == CTL_SNAPSHOTS ||
	    msg->type == CTL_BRANCH;
	const char *state = states[flags & STATE];
	char *text = many ? xasprintf("[" SHOWN "," SHOWN "]", state, state) :
			    xasprintf(SHOWN, state);

	msg_write(engine, CTL_OK, msg->id, -1, text, strlen(text));
	free(text);
}

static void
answer_with_job(const struct msg *msg)
{
	int far;

	fd_close(&job);
	job = make_pair(SOCK_STREAM, &far);
	msg_write(engine, CTL_STREAM, msg->id, far, NULL, 0);
	close(far);
	if (flags & AS_PORT)
		msg_write(
		    job, JOB_HEAD, 200, -1, &(int64_t){ -1 }, sizeof(int64_t));
	msg_write(job, JOB_OUTPUT, 200, -1, "part", 4);
}

static void
answer_with_log(const struct msg *msg)
{
	int far, near = make_pair(SOCK_STREAM, &far);

	msg_write(near, AUDIT_LINES, 0, -1, LOGGED, strlen(LOGGED));
	msg_write(near, AUDIT_DONE, 0, -1, "9", 1);
	msg_write(engine, CTL_STREAM, msg->id, far, NULL, 0);
	close(near);
	close(far);
}

static void
answer_with_error(const struct msg *msg)
{
	struct buf body = { 0 };

	ctl_error_add(&body, failure, "no");
	msg_write(engine, CTL_ERROR, msg->id, -1, body.data, body.len);
	buf_free(&body);
}

/* As the engine, with one sandbox.  Returns whether api had said anything. */
static int
serve(void)
{
	static uint32_t visitor; /* the number of its latest connection */
	struct msg msg;
	char byte;

	if (recv(engine, &byte, 1, MSG_PEEK | MSG_DONTWAIT) != 1)
		return (0);
	if (msg_read(engine, &msg, &store, MSG_MAX) != 1)
		abort();
	if (msg.type == API_OPENED && strcmp(msg.data, VISITOR_CLIENT) == 0)
		visitor = msg.id;
	else if (msg.type == API_OPENED &&
	    ((flags & STRANGER) || strcmp(msg.data, CLIENT) != 0))
		abort();
	if (msg.type >= CONTROL_OPENED)
		return (1);
	if (msg.id == visitor && msg.type != CTL_SHOW &&
	    ((flags & STRANGER) || msg.type != CTL_CONNECT))
		abort();
	if ((flags & STRANGER) ||
	    ((flags & ENGINE_FAILS) && msg.type != CTL_SHOW))
		answer_with_error(&msg);
	else if ((msg.type >= CTL_EXEC && msg.type < CTL_RELEASE) ||
	    msg.type == CTL_DIFF || msg.type == CTL_GET_AT ||
	    msg.type == CTL_SUGGEST)
		answer_with_job(&msg);
	else if (msg.type == CTL_AUDIT)
		answer_with_log(&msg);
	else
		answer_with_json(&msg);
	return (1);
}

static int
take_all(int sock, struct buf *into)
{
	size_t before = into->len;
	ssize_t n;

	while ((n = recv(sock, buf_reserve(into, INPUT_MAX), INPUT_MAX,
		    MSG_DONTWAIT)) > 0)
		into->len += n;
	return (into->len > before);
}

static void
settle(void)
{
	do
		event_base_loop(loop_base(), EVLOOP_NONBLOCK);
	while (serve() || take_all(job, &store) || take_all(client, &answers));
}

/* As the bridge.  The next request in a pipeline may then start another. */
static void
end_jobs(void)
{
	while (job != -1) {
		if (flags & AS_PORT) {
			msg_write(job, JOB_KEPT, 0, -1, NULL, 0);
			settle();
		}
		msg_write(
		    job, JOB_END, flags & BRIDGE_FAILS ? 500 : 200, -1, "}", 1);
		fd_close(&job);
		settle();
	}
}

/* The last may have been cut short. */
static void
check_answers(void)
{
	struct http1 parser = { 0 };
	struct http1_piece piece;
	struct head head;
	ssize_t used;

	for (; answers.len > 0; buf_drop(&answers, used)) {
		if (parser.state == HTTP1_DONE)
			parser = (struct http1){ 0 };
		used = parser.state == HTTP1_HEAD ?
		    http1_parse_response(&parser, &answers, "GET", &head) :
		    http1_parse_body(&parser, &answers, SIZE_MAX, &piece);
		if (used == -1)
			abort();
		if (used == 0)
			break;
	}
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	size_t piece;
	json_t *empty;

	if (len < 2 || len > INPUT_MAX)
		return (0);
	if (listener == -1) {
		wire_init();
		engine_init(make_pair(SOCK_STREAM, &engine));
		exchange_listen(listener = eventfd(0, EFD_NONBLOCK));
	}
	flags = data[0];
	failure = ERROR_FAILED + data[1] % ERROR_HELPER;
	piece = data[1] != 0 ? data[1] : len;
	give_key(!(flags & STRANGER));
	/* Its signatures are known, and no earlier input's create is. */
	keys_note_create(CLIENT, ID, "\n", empty = json_object());
	json_decref(empty);
	client = make_pair(SOCK_STREAM | SOCK_NONBLOCK, &pending);
	eventfd_write(listener, 1);
	for (size_t at = 2; at < len; at += piece) {
		send(client, data + at, MIN(piece, len - at), MSG_NOSIGNAL);
		settle();
	}
	if (flags & REVOKES)
		give_key(0);
	end_jobs();
	shutdown(client, SHUT_WR);
	settle();
	fd_close(&client);
	settle();
	fd_close(&job);
	if (fcntl(pending, F_GETFD) != -1)
		abort();
	/* An answer to HEAD cannot be parsed without knowing that it is one. */
	if (memmem(data, len, "HEAD ", 5) == NULL)
		check_answers();
	buf_free(&answers);
	return (0);
}
