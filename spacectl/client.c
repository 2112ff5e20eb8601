/* Requests to the daemon, which is trusted.  No guest's stream is read here. */

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/un.h>

#include <bsd/sys/time.h>
#include <errno.h>
#include <poll.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/util.h"
#include "proto/ctl_error.h"
#include "args.h"
#include "client.h"

#define KILL_WAIT   1000 /* milliseconds for the parent to say why */
#define KILL_LINGER 2	 /* seconds */

static const char *socket_path, *client_name;
static const char *boot_advice = CTL_BOOT_ADVICE;
static struct timeval patience;
static int (*ticker)(void);
static int sock = -1;
static struct timespec dialled;
static struct buf store;
static char why[2048];

PRINTF_LIKE(1, 2)
static int
fail(const char *fmt, ...)
{
	va_list ap;

	va_start(ap, fmt);
	vsnprintf(why, sizeof(why), fmt, ap);
	va_end(ap);
	return (-1);
}

void
client_init(const char *path, const char *client)
{
	if (path == NULL)
		path = getenv("SPACED_SOCKET");
	socket_path = path != NULL && *path != '\0' ? path : CTL_SOCKET;
	client_name = client;
}

const char *
client_socket(void)
{
	return (socket_path);
}

void
client_close(void)
{
	fd_close(&sock);
}

int
client_fd(void)
{
	return (sock);
}

const char *
client_why(void)
{
	return (why);
}

int
client_failed(void)
{
	log_warnx("%s", why);
	return (FAILED);
}

void
client_set_patience(int64_t ms)
{
	patience = (struct timeval){ ms / 1000, ms % 1000 * 1000 };
}

void
client_set_ticker(int (*tick)(void))
{
	ticker = tick;
}

void
client_set_boot_advice(const char *advice)
{
	boot_advice = advice;
}

struct buf
client_about(const char *sandbox)
{
	struct buf request = { 0 };

	attr_add_string(&request, A_SANDBOX, sandbox);
	return (request);
}

const char *
client_last_kill(void)
{
	static char text[256];
	char *path = xasprintf("%s" CTL_KILLED_SUFFIX, socket_path);
	int rv = file_read(AT_FDCWD, path, text, sizeof(text));

	free(path);
	return (rv == 0 && text[0] != '\0' ? text : NULL);
}

/* The connection may close before the parent has seen who died. */
static const char *
kill_since_dialling(void)
{
	char *path = xasprintf("%s" CTL_KILLED_SUFFIX, socket_path);
	int64_t deadline = monotonic_ms() + KILL_WAIT;
	struct stat st;
	int is_new = 0;

	while (stat(path, &st) == 0 && monotonic_ms() < deadline) {
		/* The socket takes connections for a moment after a kill. */
		if (st.st_size > 0)
			st.st_mtim.tv_sec += KILL_LINGER;
		if ((is_new = timespeccmp(&st.st_mtim, &dialled, >=)))
			break;
		usleep(5000);
	}
	free(path);
	return (is_new ? client_last_kill() : NULL);
}

static int
dial(void)
{
	struct sockaddr_un sun = { .sun_family = AF_UNIX };
	const char *killed;
	int error;

	if (strlen(socket_path) >= sizeof(sun.sun_path))
		return (fail("%s: a socket's path has at most %zu bytes",
		    socket_path, sizeof(sun.sun_path) - 1));
	memcpy(sun.sun_path, socket_path, strlen(socket_path));
	if ((sock = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)) == -1)
		return (fail("socket: %s", strerror(errno)));
	if (timerisset(&patience)) {
		setsockopt(
		    sock, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
		setsockopt(
		    sock, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
	}
	clock_gettime(CLOCK_REALTIME_COARSE, &dialled); /* as files have it */
	if (connect(sock, (struct sockaddr *)&sun, sizeof(sun)) == 0)
		return (0);
	error = errno;
	client_close();
	if (error != EACCES && (killed = client_last_kill()) != NULL)
		return (fail("cannot reach spaced at %s; when it last ran, %s",
		    socket_path, killed));
	return (fail("cannot reach spaced at %s: %s; %s", socket_path,
	    strerror(error),
	    error == EACCES ?
		"run as root, or as a user who may open that socket" :
		"start spaced, or name its socket with -s or SPACED_SOCKET"));
}

static int
receive(struct msg *msg)
{
	const char *killed;
	int rv;

	while (ticker != NULL &&
	    poll(&(struct pollfd){ sock, POLLIN }, 1, ticker()) == 0)
		continue;
	if ((rv = msg_read(sock, msg, &store, MSG_MAX)) == 1)
		return (0);
	client_close();
	if (rv == -1 && errno == EAGAIN)
		return (fail(
		    "spaced does not answer at %s; see its log", socket_path));
	if ((killed = kill_since_dialling()) != NULL)
		return (
		    fail("lost the connection to spaced, because %s", killed));
	return (fail("lost the connection to spaced, which stopped or "
		     "restarted; see \"spacectl status\""));
}

static int
unexpected(struct msg *msg)
{
	fd_close(&msg->fd);
	client_close();
	return (fail("cannot understand the answer from %s; use the spacectl "
		     "that came with this spaced",
	    socket_path));
}

static int
refused(struct msg *msg)
{
	uint32_t code = ctl_error_code(msg);
	char *text;

	if (code == 0)
		return (unexpected(msg));
	text = ctl_error_text(msg);
	fail("%s%s", text, code == ERROR_MUST_BOOT ? boot_advice : "");
	free(text);
	return (-1);
}

static int
send_request(uint32_t type, struct buf *request)
{
	if (client_name != NULL)
		attr_add_string(request, A_CLIENT, client_name);
	if (request->len > CTL_REQUEST_MAX)
		return (fail("the arguments and variables exceed %d bytes; "
			     "send large data on standard input or with cp",
		    CTL_REQUEST_MAX));
	if (sock == -1 && dial() == -1)
		return (-1);
	/* If this fails, the daemon may still have left its reason to read. */
	if (msg_write(sock, type, 0, -1, request->data, request->len) == -1)
		shutdown(sock, SHUT_RDWR);
	return (0);
}

/* Print a STREAM_END that ends no stream.  Returns whether it was one. */
static int
print_warning(const struct msg *msg)
{
	struct attrs attrs;

	if (msg->type != CTL_STREAM_END || msg->fd != -1 ||
	    attrs_parse(&attrs, msg->data, msg->len) == -1 ||
	    attrs_count(&attrs, A_TOKEN) > 0 ||
	    attrs_count(&attrs, A_TEXT) == 0)
		return (0);
	log_warnx("%s", attrs_string(&attrs, A_TEXT));
	return (1);
}

static int
exchange(uint32_t type, struct buf *request, uint32_t wanted, struct msg *reply)
{
	struct buf empty = { 0 };
	int rv;

	if (request == NULL)
		request = &empty;
	rv = send_request(type, request);
	buf_free(request);
	if (rv == -1)
		return (-1);
	do {
		if (receive(reply) == -1)
			return (-1);
		print_warning(reply);
	} while (reply->type == CTL_STREAM_END && reply->fd == -1);
	if ((reply->fd != -1) != (reply->type == CTL_STREAM))
		return (unexpected(reply));
	if (reply->type == CTL_ERROR)
		return (refused(reply));
	return (reply->type == wanted ? 0 : unexpected(reply));
}

int
client_call(uint32_t type, struct buf *request, struct msg *reply)
{
	return (exchange(type, request, CTL_OK, reply));
}

json_t *
client_json(uint32_t type, struct buf *request)
{
	struct msg reply;
	json_t *json;

	if (client_call(type, request, &reply) == -1)
		return (NULL);
	if ((json = json_loadb(reply.data, reply.len, 0, NULL)) == NULL)
		unexpected(&reply);
	return (json);
}

int
client_stream(uint32_t type, struct buf *request, uint64_t *token)
{
	struct attrs attrs;
	struct msg reply;

	if (exchange(type, request, CTL_STREAM, &reply) == -1)
		return (-1);
	if (attrs_parse(&attrs, reply.data, reply.len) == -1)
		return (unexpected(&reply));
	if (token != NULL)
		*token = attrs_number(&attrs, A_TOKEN, 0);
	return (reply.fd);
}

void
client_release(uint64_t token)
{
	struct buf body = { 0 };

	/* The next read finds out if the connection is lost. */
	attr_add_number(&body, A_TOKEN, token);
	msg_write(sock, CTL_RELEASE, 0, -1, body.data, body.len);
	buf_free(&body);
}

enum client_end
client_read_end(void)
{
	struct attrs attrs;
	const char *text;
	struct msg msg;

	if (receive(&msg) == -1)
		return (END_OTHER);
	if (msg.type != CTL_STREAM_END || msg.fd != -1 ||
	    attrs_parse(&attrs, msg.data, msg.len) == -1) {
		unexpected(&msg);
		return (END_OTHER);
	}
	text = attrs_string(&attrs, A_TEXT);
	if (print_warning(&msg))
		return (END_NONE);
	fail("%s", text != NULL ? text : "spaced ended the connection");
	return (attrs_count(&attrs, A_TIMEOUT) > 0 ? END_TIMEOUT : END_OTHER);
}
