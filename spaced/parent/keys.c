/*
 * Root: handing keyd a config with its files, and renewing the secrets that run
 * out.  All that it takes from keyd is yes, or no and a text to pass on.
 */

#include <sys/param.h>

#include <bsd/string.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"
#include "base/util.h"
#include "ipc/loop.h"
#include "policy/egress.h"
#include "proto/gateway.h"
#include "addresses.h"
#include "keys.h"
#include "secret.h"
#include "token.h"
#include "trust.h"

#define RETRY_MIN     250 /* milliseconds */
#define RETRY_MAX     30000
#define RETRY_REFUSED 300000 /* so that no server locks the client out */

/* So that thousands of credentials use few descriptors and processes. */
#define QUEUED_MAX  (4 * KIB)
#define RUNNING_MAX 16

/* Where one credential's secret comes from. */
struct source {
	const struct credential *credential;
	struct secret_run *run;
	struct event *renewal, *expiry;
	int64_t asked_at; /* its ttl counts from here */
	int64_t retry_after;
	int sent; /* with the config */

	const struct egress *egress;
	struct token_run *fetch;
	int64_t ttl; /* the credential's, or the life of its latest token */
	int64_t expires;
};

struct ring {
	struct source *sources;
	size_t nsources;
};

static struct peer *keyd;
static void (*on_broken)(const char *);
static struct ring current;

static struct {
	struct ring ring;
	const struct config *config;
	enum keys_mode mode;
	void (*done)(const char *); /* NULL unless one is under way */
	size_t started;		    /* sources */
	size_t running;		    /* commands */
	enum { SENDING, ASKED, SETTLED } stage;
	struct event *failure;
	char error[CONFIG_ERROR_SIZE];
} load;

static void
send_named(const struct source *s, uint32_t type, uint32_t id, int fd)
{
	const char *name = s->credential->name;

	peer_send(keyd, type, id, fd, name, strlen(name));
}

/* Early, so that a slow command, or one that fails once, leaves no gap. */
static void
schedule(struct source *s)
{
	int64_t ttl = s->ttl, age = monotonic_ms() - s->asked_at;

	s->retry_after = RETRY_MIN;
	if (ttl == 0)
		return;
	loop_add(s->renewal, MAX(ttl / 4 * 3 - age, RETRY_MIN));
	loop_add(s->expiry, MAX(ttl - age, RETRY_MIN));
	s->expires = s->asked_at + ttl;
}

static void
on_renewed(void *arg, int fd, const char *error)
{
	struct source *s = arg;

	s->run = NULL;
	if (fd != -1) {
		send_named(s, KEYD_RENEW, 0, fd);
		schedule(s);
		return;
	}
	log_warnx("%s", error);
	loop_add(s->renewal, s->retry_after);
	s->retry_after = MIN(2 * s->retry_after, RETRY_MAX);
}

static void
on_token_renewed(void *arg, const struct token_result *result)
{
	struct source *s = arg;

	s->fetch = NULL;
	s->ttl = result->life;
	if (result->is_refusal)
		s->retry_after = RETRY_REFUSED;
	on_renewed(s, result->fd, result->error);
}

static void
on_renewal(int fd UNUSED, short what UNUSED, void *arg)
{
	char error[CONFIG_ERROR_SIZE];
	struct source *s = arg;

	s->asked_at = monotonic_ms();
	if (s->credential->token != NULL)
		s->fetch = token_run(
		    s->egress, s->credential, on_token_renewed, s);
	else if (s->credential->command.n == 0)
		on_renewed(s, secret_open(s->credential, error), error);
	else if ((s->run = secret_run(s->credential, on_renewed, s, error)) ==
	    NULL)
		on_renewed(s, -1, error);
}

static void
on_expiry(int fd UNUSED, short what UNUSED, void *arg)
{
	struct source *s = arg;

	log_warnx("credential %s has run out; requests that need it will fail",
	    s->credential->name);
	send_named(s, KEYD_EXPIRE, 0, -1);
	s->expires = 0;
}

static void
ring_fill(struct ring *ring, const struct egress *egress)
{
	struct source *s;

	ring->nsources = egress->ncredentials;
	ring->sources = xcalloc(ring->nsources, sizeof(*ring->sources));
	for (size_t i = 0; i < ring->nsources; i++) {
		s = &ring->sources[i];
		*s = (struct source){ &egress->credentials[i], NULL,
			loop_timer(on_renewal, s), loop_timer(on_expiry, s), 0,
			RETRY_MIN, .egress = egress,
			.ttl = egress->credentials[i].ttl };
	}
}

static void
ring_clear(struct ring *ring)
{
	for (size_t i = 0; i < ring->nsources; i++) {
		secret_cancel(ring->sources[i].run);
		token_cancel(ring->sources[i].fetch);
		loop_free(&ring->sources[i].renewal);
		loop_free(&ring->sources[i].expiry);
	}
	free(ring->sources);
	*ring = (struct ring){ 0 };
}

static void
end_load(void)
{
	ring_clear(&load.ring);
	loop_free(&load.failure);
	memset(&load, 0, sizeof(load));
}

void
keys_abort(void)
{
	peer_send(keyd, KEYD_ABORT, 0, -1, NULL, 0);
	end_load();
}

/* While its server is down, keyd keeps the token of the config before. */
static void
inherit_expiry(struct source *s)
{
	const struct credential *c = s->credential;
	const struct source *old;

	for (size_t i = 0; i < current.nsources; i++) {
		old = &current.sources[i];
		if (strcmp(old->credential->name, c->name) != 0 ||
		    !token_sources_agree(old->credential->token, c->token) ||
		    (s->expires = old->expires) == 0)
			continue;
		loop_add(s->expiry, MAX(s->expires - monotonic_ms(), 0));
	}
}

void
keys_commit(void)
{
	peer_send(keyd, KEYD_COMMIT, 0, -1, NULL, 0);
	/* So that keyd has it before the engine can act on the new config. */
	peer_flush(keyd);
	for (size_t i = 0; i < load.ring.nsources; i++)
		if (!load.ring.sources[i].sent)
			inherit_expiry(&load.ring.sources[i]);
	ring_clear(&current);
	current = load.ring;
	load.ring = (struct ring){ 0 };
	end_load();
	for (size_t i = 0; i < current.nsources; i++) {
		if (current.sources[i].sent)
			schedule(&current.sources[i]);
		else
			loop_add(current.sources[i].renewal, 0);
	}
}

static void
on_failure(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	void (*done)(const char *) = load.done;
	char error[CONFIG_ERROR_SIZE];

	strlcpy(error, load.error, sizeof(error));
	keys_abort();
	done(error);
}

static void
fail(const char *error)
{
	if (load.error[0] == '\0')
		strlcpy(load.error, error, sizeof(load.error));
	load.stage = SETTLED;
	loop_add(load.failure, 0);
}

/* The CA's files come last, so that a load that is doomed makes none. */
static void
ask(void)
{
	static const enum keyd_check excuses[] = {
		[KEYS_WHOLE] = KEYD_EXCUSE_NONE,
		[KEYS_RECOVER] = KEYD_EXCUSE_ANY,
		[KEYS_DRY_RUN] = KEYD_EXCUSE_ABSENT,
	};
	char error[CONFIG_ERROR_SIZE];

	if (trust_send(keyd, load.config, load.mode, error) == -1) {
		fail(error);
		return;
	}
	peer_send(keyd, KEYD_CHECK, excuses[load.mode], -1, NULL, 0);
	load.stage = ASKED;
}

static void advance(void);

static void
on_fetched(void *arg, int fd, const char *error)
{
	struct source *s = arg;

	s->run = NULL;
	load.running--;
	if ((s->sent = fd != -1))
		send_named(s, KEYD_FILE, KEYD_SECRET, fd);
	else
		fail(error);
	advance();
}

/* A server that is down must hold up neither a start nor a change of rules. */
static void
on_token_fetched(void *arg, const struct token_result *result)
{
	struct source *s = arg;

	s->fetch = NULL;
	s->ttl = result->life;
	if (!result->is_outage) {
		on_fetched(s, result->fd, result->error);
		return;
	}
	log_warnx("%s; trying again", result->error);
	load.running--;
	advance();
}

static int
open_client_cert(const struct credential *c, char *error)
{
	char *what = xasprintf("credential %s: client_cert", c->name);
	int fd = secret_open_file(what, c->client_cert, error);

	free(what);
	return (fd);
}

static int
start_source(struct source *s, char *error)
{
	const struct credential *c = s->credential;
	int fd;

	s->asked_at = monotonic_ms();
	if (c->token != NULL && load.mode == KEYS_WHOLE) {
		s->fetch = token_run(s->egress, c, on_token_fetched, s);
		load.running++;
	}
	if (c->token != NULL)
		return (0);
	if (c->client_cert != NULL) {
		if ((fd = open_client_cert(c, error)) == -1)
			return (load.mode == KEYS_WHOLE ? -1 : 0);
		send_named(s, KEYD_FILE, KEYD_CLIENT_CERT, fd);
	}
	if (c->command.n == 0) {
		if ((s->sent = (fd = secret_open(c, error)) != -1))
			send_named(s, KEYD_FILE, KEYD_SECRET, fd);
		return (s->sent || load.mode != KEYS_WHOLE ? 0 : -1);
	}
	if (load.mode != KEYS_WHOLE)
		return (0);
	if ((s->run = secret_run(c, on_fetched, s, error)) == NULL)
		return (-1);
	load.running++;
	return (0);
}

static void
advance(void)
{
	char error[CONFIG_ERROR_SIZE];

	while (load.done != NULL && load.stage == SENDING &&
	    load.running < RUNNING_MAX && peer_queued(keyd) < QUEUED_MAX) {
		if (load.started < load.ring.nsources) {
			if (start_source(&load.ring.sources[load.started++],
				error) == -1)
				fail(error);
		} else if (load.running == 0)
			ask();
		else
			break;
	}
}

void
keys_load(const struct config *config, const struct buf *text,
    enum keys_mode mode, void (*done)(const char *error))
{
	load.config = config;
	load.mode = mode;
	load.done = done;
	load.failure = loop_timer(on_failure, NULL);
	ring_fill(&load.ring, config->egress);
	peer_send(keyd, KEYD_CONFIG, 0, -1, text->data, text->len);
	advance();
}

void
keys_hurry(void)
{
	load.mode = KEYS_RECOVER;
	for (size_t i = 0; i < load.ring.nsources; i++) {
		secret_cancel(load.ring.sources[i].run);
		token_cancel(load.ring.sources[i].fetch);
		load.ring.sources[i].run = NULL;
		load.ring.sources[i].fetch = NULL;
	}
	load.running = 0;
	advance();
}

static int
on_verdict(void *arg UNUSED, struct msg *msg)
{
	char error[CONFIG_ERROR_SIZE];

	if (load.stage != ASKED)
		return (-1);
	load.stage = SETTLED;
	if (msg->type == KEYD_READY)
		load.done(NULL);
	else {
		text_escape(error, sizeof(error), msg->data, msg->len, 0);
		fail(error);
	}
	return (0);
}

static void
on_closed(void *arg UNUSED, const char *why)
{
	on_broken(why);
}

static void
on_drained(void *arg UNUSED)
{
	advance();
}

void
keys_attach(int sock, void (*broken)(const char *why))
{
	static const struct peer_handler handlers[] = {
		{ KEYD_READY, BODY_NONE, NO_FD, on_verdict },
		{ KEYD_FAILED, 1, PEER_TEXT_MAX, NO_FD, on_verdict },
		{ 0 },
	};
	static const struct peer_ops ops = { "keyd", handlers, on_closed,
		on_drained };

	on_broken = broken;
	keyd = peer_new(sock, &ops, NULL);
	addresses_report_to(keyd);
}

void
keys_detach(void)
{
	addresses_report_to(NULL);
	end_load();
	ring_clear(&current);
	peer_free(keyd);
	keyd = NULL;
}

/* Whoever checks may lack the daemon's rights and its environment. */
static int
excuse(int rv, const char *error)
{
	if (rv != -1)
		return (0);
	if (errno != EACCES && errno != ENOKEY)
		return (-1);
	log_warnx("warning: %s", error);
	return (0);
}

static int
check_opened(int fd, const char *error)
{
	return (fd != -1 ? close(fd) : excuse(fd, error));
}

int
keys_check_sources(const struct config *config, char error[CONFIG_ERROR_SIZE])
{
	const struct egress *egress = config->egress;
	const struct credential *c;
	int rv = 0;

	for (size_t i = 0; rv == 0 && i < egress->ncredentials; i++) {
		c = &egress->credentials[i];
		rv = c->command.n > 0 ?
		    excuse(secret_check(c, error), error) :
		    check_opened(secret_open(c, error), error);
		if (rv == 0 && c->client_cert != NULL)
			rv = check_opened(open_client_cert(c, error), error);
	}
	return (rv);
}
