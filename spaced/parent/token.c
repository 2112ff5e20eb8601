/*
 * Root: starting the process that fetches a token, and handing it its files.
 * That has heard from a server, so all that is taken from it is a number, or a
 * text to pass on.  Neither the secret nor the token is read here.
 */

#include <sys/param.h>
#include <sys/pidfd.h>
#include <sys/socket.h>

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "base/util.h"
#include "ipc/loop.h"
#include "policy/policy.h"
#include "proto/token.h"
#include "children.h"
#include "secret.h"
#include "token.h"
#include "trust.h"

#define DEADLINE     30000 /* milliseconds */
#define UNKNOWN_LIFE ((int64_t)10 * 60 * 1000)

struct token_run {
	const struct egress *egress;
	const struct credential *credential;
	const struct parent_proxy *proxy; /* that it goes through, or NULL */
	int secrets[2];			  /* its own, and the proxy's */
	size_t nsecrets;
	struct secret_run *command;
	struct peer *child;
	int pidfd, output;
	struct event *timer; /* first to begin, and then as a deadline */
	token_fn *fn;
	void *arg;
};

void
token_cancel(struct token_run *run)
{
	if (run == NULL)
		return;
	if (run->pidfd != -1)
		pidfd_send_signal(run->pidfd, SIGKILL, NULL, 0);
	secret_cancel(run->command);
	peer_free(run->child);
	loop_free(&run->timer);
	for (size_t i = 0; i < run->nsecrets; i++)
		fd_close(&run->secrets[i]);
	fd_close(&run->pidfd);
	fd_close(&run->output);
	free(run);
}

static void
conclude(struct token_run *run, const struct token_result *result)
{
	token_fn *fn = run->fn;
	void *arg = run->arg;

	token_cancel(run);
	fn(arg, result);
}

static void
fail(struct token_run *run, enum token_msg kind, const char *why)
{
	char error[CONFIG_ERROR_SIZE];

	snprintf(error, sizeof(error),
	    "credential %s: no token from %s: %.300s", run->credential->name,
	    run->credential->token->host.name, why);
	conclude(run,
	    &(struct token_result){
		-1, 0, kind == TOKEN_OUTAGE, kind == TOKEN_REFUSED, error });
}

static int
on_written(void *arg, struct msg *msg)
{
	struct token_run *run = arg;
	struct token_result result = { run->output };
	int64_t ttl = run->credential->ttl;
	uint32_t seconds;

	memcpy(&seconds, msg->data, sizeof(seconds));
	result.life = (int64_t)seconds * 1000;
	if (ttl != 0 && (result.life == 0 || ttl < result.life))
		result.life = ttl;
	else if (result.life == 0)
		result.life = UNKNOWN_LIFE;
	run->output = -1;
	conclude(run, &result);
	return (0);
}

static int
on_failed(void *arg, struct msg *msg)
{
	char why[CONFIG_ERROR_SIZE];

	text_escape(why, sizeof(why), msg->data, msg->len, 0);
	fail(arg, msg->type, why);
	return (0);
}

static void
on_closed(void *arg, const char *why)
{
	fail(arg, TOKEN_OUTAGE,
	    why != NULL ? why : "spaced-token has died; see spacectl doctor");
}

static void
add_route(struct buf *body, const struct token_run *run)
{
	const struct token_source *t = run->credential->token;
	const struct parent_proxy *proxy = run->proxy;
	const struct host *host = proxy != NULL ? &proxy->host : &t->host;
	const struct fixed_host *fixed = run->egress->upstream.hosts;
	char address[ADDRESS_SIZE], *url;

	attr_add_string(body, TOKEN_HOST, host->name);
	attr_add_number(body, TOKEN_PORT,
	    proxy != NULL ? proxy->port : t->denial.ports->first);
	for (size_t i = 0; i < run->egress->upstream.nhosts; i++)
		if (strcmp(fixed[i].name, host->name) == 0)
			attr_add_string(body, TOKEN_ADDRESS,
			    address_format(address, &fixed[i].address));
	if (proxy == NULL)
		return;
	url = xasprintf(
	    strchr(host->name, ':') != NULL ? "%s://[%s]:%u" : "%s://%s:%u",
	    proxy->tls ? "https" : "http", host->name, proxy->port);
	attr_add_string(body, TOKEN_PROXY, url);
	free(url);
	if (proxy->credential != NULL && proxy->credential->basic_user != NULL)
		attr_add_string(
		    body, TOKEN_PROXY_USER, proxy->credential->basic_user);
	else if (proxy->credential != NULL)
		attr_add_string(
		    body, TOKEN_PROXY_VALUE, proxy->credential->value);
}

/* Without one of these less is trusted, and keyd's check reports it. */
static void
send_roots(struct token_run *run, const char *path)
{
	char error[CONFIG_ERROR_SIZE];
	int fd;

	if (path != NULL && (fd = secret_open_file("roots", path, error)) != -1)
		peer_send(run->child, TOKEN_ROOTS, 0, fd, NULL, 0);
}

static void
send_fetch(struct token_run *run, int pipe)
{
	const struct token_source *t = run->credential->token;
	struct buf body = { 0 };

	for (size_t i = 0; i < run->nsecrets; i++)
		peer_send(run->child,
		    i == 0 ? TOKEN_SECRET : TOKEN_PROXY_SECRET, 0,
		    run->secrets[i], NULL, 0);
	run->nsecrets = 0;
	send_roots(run, trust_system_roots());
	send_roots(run, run->egress->upstream.ca_file);

	attr_add_string(&body, TOKEN_URL, t->url);
	attr_add_string(&body, TOKEN_CLIENT, t->client);
	attr_add_string(&body, TOKEN_BODY, t->body);
	attr_add_number(&body, TOKEN_LOGIN, t->login);
	add_route(&body, run);
	peer_send(run->child, TOKEN_FETCH, 0, pipe, body.data, body.len);
	buf_free(&body);
}

static void
start_child(struct token_run *run)
{
	static const struct peer_handler handlers[] = {
		{ TOKEN_WRITTEN, BODY_IS(uint32_t), NO_FD, on_written },
		{ TOKEN_OUTAGE, 1, PEER_TEXT_MAX, NO_FD, on_failed },
		{ TOKEN_REFUSED, 1, PEER_TEXT_MAX, NO_FD, on_failed },
		{ 0 },
	};
	static const struct peer_ops ops = { "token", handlers, on_closed };
	int pair[2] = { -1, -1 }, ends[2] = { -1, -1 };
	pid_t pid;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == -1 ||
	    pipe2(ends, O_CLOEXEC) == -1 ||
	    (pid = children_start_token(pair[1])) == -1) {
		for (size_t i = 0; i < 2; i++) {
			fd_close(&pair[i]);
			fd_close(&ends[i]);
		}
		fail(run, TOKEN_OUTAGE, strerror(errno));
		return;
	}
	close(pair[1]);
	run->pidfd = pidfd_open(pid, 0);
	run->output = ends[0];
	run->child = peer_new(pair[0], &ops, run);
	send_fetch(run, ends[1]);
	loop_add(run->timer, DEADLINE);
}

static void gather(struct token_run *);

static void
on_secret(void *arg, int fd, const char *error)
{
	struct token_run *run = arg;

	run->command = NULL;
	if (fd == -1) {
		conclude(run, &(struct token_result){ -1, .error = error });
		return;
	}
	run->secrets[run->nsecrets++] = fd;
	gather(run);
}

/* Get the next secret that it needs, or with all of them, start it. */
static void
gather(struct token_run *run)
{
	const struct credential *needed[] = { run->credential,
		run->proxy != NULL ? run->proxy->credential : NULL, NULL };
	const struct credential *c = needed[run->nsecrets];
	char error[CONFIG_ERROR_SIZE];

	if (c == NULL)
		start_child(run);
	else if (c->command.n == 0)
		on_secret(run, secret_open(c, error), error);
	else if ((run->command = secret_run(c, on_secret, run, error)) == NULL)
		on_secret(run, -1, error);
}

static void
on_timer(int fd UNUSED, short what UNUSED, void *arg)
{
	struct token_run *run = arg;

	if (run->child == NULL)
		gather(run);
	else
		fail(run, TOKEN_OUTAGE, "it took over 30 seconds");
}

struct token_run *
token_run(const struct egress *egress, const struct credential *c, token_fn *fn,
    void *arg)
{
	struct token_run *run = xcalloc(1, sizeof(*run));
	struct policy *policy = policy_new(egress, NULL, 0);

	*run = (struct token_run){ egress, c,
		policy_proxy(policy, &c->token->host), .pidfd = -1,
		.output = -1, .timer = loop_timer(on_timer, run), .fn = fn,
		.arg = arg };
	policy_free(policy);
	loop_add(run->timer, 0);
	return (run);
}
