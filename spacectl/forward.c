/*
 * forward.  This process listens and keeps the control socket.  Each connection
 * gets a reader of its own, which holds that connection and its stream.
 */

#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/record.h"
#include "base/util.h"
#include "client.h"
#include "commands.h"
#include "guest.h"
#include "output.h"
#include "owner.h"
#include "reader.h"

#define CONNECTIONS_MAX 1024 /* more wait in the listener's queue */
#define CHECK_MS	1000 /* the daemon tells only streams of an end */
#define QUIET_MS	1000 /* after a refusal is reported */
#define CHUNK		(128 << 10)

struct forward {
	const char *id;
	uint16_t port;
	int listener;
	int anyone;	     /* may connect, and not just our user and root */
	int64_t quiet_until; /* refusals are not reported before this */
	struct {
		pid_t pid;
		uint64_t token;
	} readers[CONNECTIONS_MAX];
	size_t count;
	uint64_t hold; /* the token of a stream that wards off --idle, or 0 */
	long long held_cell;
};

/* One direction of a connection. */
struct flow {
	int from, to;
	int ended;
	size_t at, len;
	char data[CHUNK];
};

static const struct syscall_rule syscalls_flow[] = {
	ALLOW(recvfrom),
	ALLOW(sendto),
	ALLOW(shutdown),
	SYSCALLS_END,
};

static void
flow_move(struct flow *f)
{
	ssize_t n;

	if (f->at == f->len) {
		n = recv(f->from, f->data, sizeof(f->data), MSG_DONTWAIT);
		if (n == -1 && errno == EAGAIN)
			return;
		if (n <= 0) {
			shutdown(f->to, SHUT_WR);
			f->ended = 1;
			return;
		}
		f->at = 0;
		f->len = n;
	}
	n = send(f->to, f->data + f->at, f->len - f->at,
	    MSG_DONTWAIT | MSG_NOSIGNAL);
	/* What the other direction has received is still delivered. */
	if (n != -1)
		f->at += n;
	else if (errno != EAGAIN)
		f->ended = 1;
}

static void
relay(void)
{
	static struct flow flows[2];
	struct pollfd fds[nitems(flows)];
	struct flow *f;

	flows[0].from = flows[1].to = READER_STREAM;
	flows[1].from = flows[0].to = READER_PEER;
	while (!flows[0].ended || !flows[1].ended) {
		for (size_t i = 0; i < nitems(flows); i++) {
			f = &flows[i];
			fds[i] = f->at < f->len ?
			    (struct pollfd){ f->to, POLLOUT } :
			    (struct pollfd){ f->from, POLLIN };
			if (f->ended)
				fds[i].fd = -1;
		}
		if (poll(fds, nitems(fds), -1) == -1 && errno != EINTR)
			return;
		for (size_t i = 0; i < nitems(flows); i++)
			if (fds[i].revents != 0)
				flow_move(&flows[i]);
	}
}

static int
admits(struct forward *f, int local)
{
	int known, error;
	uid_t uid = 0;

	if (f->anyone)
		return (1);
	known = owner_of_peer(local, &uid) == 0;
	error = errno;
	if (known && (uid == 0 || uid == geteuid()))
		return (1);
	if (monotonic_ms() < f->quiet_until)
		return (0);
	f->quiet_until = monotonic_ms() + QUIET_MS;
	if (known)
		log_warnx("refused a connection from uid %u; --anyone serves "
			  "every user",
		    uid);
	else
		log_warnx("refused a connection whose user is unknown: %s; "
			  "--anyone serves every user",
		    error == ENOENT || error == ENOTCONN ?
			"it is closed already, or another host's, or the "
			"kernel "
			"lacks tcp_diag" :
			strerror(error));
	return (0);
}

static void
serve(struct forward *f)
{
	const struct reader_task task = { .syscalls = syscalls_flow };
	struct buf request;
	uint64_t token;
	int local, stream;
	pid_t pid;

	if ((local = accept4(f->listener, NULL, NULL, SOCK_CLOEXEC)) == -1)
		return;
	if (!admits(f, local)) {
		/* With a reset, so that the client sees an error. */
		setsockopt(local, SOL_SOCKET, SO_LINGER,
		    &(struct linger){ 1, 0 }, sizeof(struct linger));
		close(local);
		return;
	}
	setsockopt(local, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	request = client_about(f->id);
	attr_add_number(&request, A_PORT, f->port);
	if ((stream = client_stream(CTL_CONNECT, &request, &token)) == -1)
		client_failed();
	else if ((pid = reader_fork(&task, stream, local)) == 0) {
		if (guest_expect_ok(READER_STREAM, NULL) == 0)
			relay();
		_exit(0);
	} else if (pid == -1)
		client_release(token);
	else {
		f->readers[f->count].pid = pid;
		f->readers[f->count++].token = token;
	}
	fd_close(&stream);
	close(local);
}

static void
reap(struct forward *f, int signals)
{
	struct signalfd_siginfo info;
	pid_t pid;
	int how;

	if (read(signals, &info, sizeof(info)) == -1)
		return;
	while ((pid = waitpid(-1, &how, WNOHANG)) > 0) {
		if (WIFSIGNALED(how) && WTERMSIG(how) == SIGSYS)
			reader_died(pid, SIGSYS);
		for (size_t i = 0; i < f->count; i++)
			if (f->readers[i].pid == pid) {
				client_release(f->readers[i].token);
				f->readers[i] = f->readers[--f->count];
				break;
			}
	}
}

/* The sandbox, or NULL once it is said why there is nothing to forward to. */
static json_t *
look_up(const char *name)
{
	struct buf request = client_about(name);
	json_t *sandbox;

	if ((sandbox = client_json(CTL_SHOW, &request)) == NULL)
		client_failed();
	else if (record_is(sandbox, "state", "ended") ||
	    record_is(sandbox, "state", "failed")) {
		log_warnx("sandbox %s has %s: %s", name,
		    field_text(sandbox, "state"),
		    field_text(sandbox, "reason"));
		json_decref(sandbox);
		return (NULL);
	}
	return (sandbox);
}

/*
 * A sandbox is not idle while it has a stream that was not released, so keep
 * one, of the most harmless kind, in whichever cell it runs.
 */
static void
keep_awake(struct forward *f, const json_t *sandbox)
{
	int wanted = record_number(sandbox, "idle") > 0 &&
	    record_is(sandbox, "state", "running");
	long long cell = record_number(sandbox, "cell");
	struct buf request;
	int stream;

	if (f->hold != 0 && (!wanted || cell != f->held_cell)) {
		client_release(f->hold);
		f->hold = 0;
	}
	if (f->hold != 0 || !wanted)
		return;
	request = client_about(f->id);
	stream = client_stream(CTL_PS, &request, &f->hold);
	fd_close(&stream);
	f->held_cell = cell;
}

/* Returns only when the sandbox or the daemon has gone. */
static void
run(struct forward *f, int signals)
{
	enum { CONTROL, SIGNALS, LISTENER };
	int64_t check_at = monotonic_ms() + CHECK_MS;
	struct pollfd fds[LISTENER + 1];
	json_t *sandbox;

	while (client_fd() != -1) {
		if (monotonic_ms() >= check_at) {
			if ((sandbox = look_up(f->id)) == NULL)
				return;
			keep_awake(f, sandbox);
			json_decref(sandbox);
			check_at = monotonic_ms() + CHECK_MS;
		}
		fds[CONTROL] = (struct pollfd){ client_fd(), POLLIN };
		fds[SIGNALS] = (struct pollfd){ signals, POLLIN };
		fds[LISTENER] = (struct pollfd){
			f->count < CONNECTIONS_MAX ? f->listener : -1, POLLIN
		};
		poll(fds, nitems(fds), CHECK_MS);
		if (fds[CONTROL].revents != 0) {
			client_read_end();
			if (client_fd() == -1)
				client_failed();
			check_at = 0;
			f->held_cell = -1;
			continue;
		}
		if (fds[SIGNALS].revents != 0)
			reap(f, signals);
		if (fds[LISTENER].revents != 0)
			serve(f);
	}
}

static int
listen_on(uint16_t *port)
{
	struct sockaddr_in sin = { AF_INET, htons(*port),
		{ htonl(INADDR_LOOPBACK) } };
	socklen_t len = sizeof(sin);
	int fd;

	if ((fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC,
		 0)) == -1 ||
	    setsockopt(
		fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) == -1 ||
	    bind(fd, (struct sockaddr *)&sin, sizeof(sin)) == -1 ||
	    listen(fd, SOMAXCONN) == -1 ||
	    getsockname(fd, (struct sockaddr *)&sin, &len) == -1) {
		log_warnx("cannot listen on 127.0.0.1:%u: %s; choose another "
			  "LOCAL port, or 0 for any",
		    *port, strerror(errno));
		fd_close(&fd);
	}
	*port = ntohs(sin.sin_port);
	return (fd);
}

static int
announce(const struct args *args, uint16_t port)
{
	/* One line either way, since the output does not end. */
	if (args_has(args, OPT_JSON))
		printf("{\"address\": \"127.0.0.1\", \"port\": %u}\n", port);
	else
		printf("127.0.0.1:%u\n", port);
	return (output_flush());
}

int
command_forward(const struct args *args)
{
	static struct forward f;
	json_t *sandbox;
	sigset_t set;
	uint16_t local;
	int signals;

	if (args_ports(args->words[1], &local, &f.port) == -1)
		return (args_misuse(
		    args, "a port is 1 to 65535, and LOCAL may be 0 for any"));
	sigemptyset(&set);
	sigaddset(&set, SIGCHLD);
	sigprocmask(SIG_BLOCK, &set, NULL);
	if ((signals = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK)) == -1)
		fatal("signalfd");
	if ((sandbox = look_up(args->words[0])) == NULL)
		return (FAILED);
	/* A name could pass to another sandbox meanwhile. */
	f.id = field_text(sandbox, "id");
	f.anyone = args_has(args, OPT_ANYONE);
	keep_awake(&f, sandbox);
	if ((f.listener = listen_on(&local)) != -1 &&
	    announce(args, local) == 0)
		run(&f, signals);
	json_decref(sandbox);
	return (FAILED);
}
