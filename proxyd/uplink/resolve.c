/* Asking the host's nameservers, through c-ares.  Answers are judged later. */

#include <sys/select.h>

#include <arpa/nameser.h>

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* What replaces the deprecated calls is in no c-ares before 1.28. */
#define CARES_NO_DEPRECATED
#include <ares.h>

/* From 1.31 it would cache answers too, and for longer than TTL_MAX. */
#ifndef ARES_OPT_QUERY_CACHE
#define ARES_OPT_QUERY_CACHE 0
#endif

#include "base/util.h"
#include "ipc/loop.h"
#include "ipc/role.h"
#include "grant.h"
#include "hostfiles.h"

#define LOOKUPS_KEPT 256
#define TRY_MS	     2000 /* doubled at each try */
#define TRIES	     2
#define LAGGARD_MS   250 /* for the other family, once one has addresses */
#define TTL_MIN	     1
#define TTL_MAX	     300

struct query {
	struct lookup *lookup;
	struct addresses found;
	int status; /* -1 while it is under way */
};

struct lookup {
	TAILQ_ENTRY(lookup) entry;
	char name[HOST_SIZE];
	struct query v4, v6;
	LIST_HEAD(, resolve_wait) waits;
	struct event *timer;
	int ttl;

	int64_t expires; /* 0 until it is settled */
	struct addresses found;
	const char *error;
};

struct watch {
	LIST_ENTRY(watch) entry;
	struct event *event;
};

static TAILQ_HEAD(, lookup) lookups = TAILQ_HEAD_INITIALIZER(lookups);
static size_t nlookups;
static LIST_HEAD(, watch) watches;
static ares_channel channel;
static struct event *retry_timer;

static void
schedule_retry(void)
{
	struct timeval tv;

	if (ares_timeout(channel, NULL, &tv) != NULL)
		loop_add(retry_timer, tv.tv_sec * 1000 + tv.tv_usec / 1000 + 1);
	else
		event_del(retry_timer);
}

static void
on_ready(int fd, short what, void *arg UNUSED)
{
	ares_process_fd(channel, what & EV_READ ? fd : ARES_SOCKET_BAD,
	    what & EV_WRITE ? fd : ARES_SOCKET_BAD);
	schedule_retry();
}

static void
on_socket(void *arg UNUSED, ares_socket_t fd, int readable, int writable)
{
	struct watch *w;

	LIST_FOREACH(w, &watches, entry)
		if (event_get_fd(w->event) == fd)
			break;
	if (w != NULL) {
		LIST_REMOVE(w, entry);
		loop_free(&w->event);
		free(w);
	}
	if (!readable && !writable)
		return;
	w = xcalloc(1, sizeof(*w));
	w->event = loop_event(fd,
	    EV_PERSIST | (readable ? EV_READ : 0) | (writable ? EV_WRITE : 0),
	    on_ready, NULL);
	loop_add(w->event, -1);
	LIST_INSERT_HEAD(&watches, w, entry);
}

static void
open_channel(struct attr resolv_conf)
{
	struct ares_options options = { .timeout = TRY_MS,
		.tries = TRIES,
		.lookups = "b",
		.sock_state_cb = on_socket };
	char list[ADDRESSES_MAX * (ADDRESS_SIZE + 1)] = "", one[ADDRESS_SIZE];
	struct addresses servers = { 0 };
	char *p = list;
	int rv;

	hostfiles_nameservers(resolv_conf.value, resolv_conf.len, &servers);
	for (size_t i = 0; i < servers.n; i++)
		p = stpcpy(stpcpy(p, i > 0 ? "," : ""),
		    address_format(one, &servers.v[i]));
	if ((rv = ares_init_options(&channel, &options,
		 ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_LOOKUPS |
		     ARES_OPT_DOMAINS | ARES_OPT_SOCK_STATE_CB |
		     ARES_OPT_QUERY_CACHE)) != 0 ||
	    (rv = ares_set_servers_csv(
		 channel, servers.n > 0 ? list : "127.0.0.1")) != 0)
		fatalx("cannot start the resolver: %s", ares_strerror(rv));
	if (retry_timer == NULL)
		retry_timer = loop_timer(on_ready, NULL);
}

static int
parse_answer(struct query *q, const unsigned char *data, int len)
{
	struct ares_addr6ttl v6[ADDRESSES_MAX / 2] = { 0 };
	struct ares_addrttl v4[ADDRESSES_MAX / 2] = { 0 };
	struct lookup *l = q->lookup;
	int n = ADDRESSES_MAX / 2, status, ttl;
	struct address address;

	status = q == &l->v4 ? ares_parse_a_reply(data, len, NULL, v4, &n) :
			       ares_parse_aaaa_reply(data, len, NULL, v6, &n);
	for (int i = 0; status == ARES_SUCCESS && i < n; i++) {
		if (q == &l->v4)
			address_from_v4(&address, &v4[i].ipaddr);
		else
			memcpy(&address, &v6[i].ip6addr, sizeof(address));
		addresses_add(&q->found, &address);
		ttl = q == &l->v4 ? v4[i].ttl : v6[i].ttl;
		if (ttl < l->ttl)
			l->ttl = ttl > TTL_MIN ? ttl : TTL_MIN;
	}
	return (status);
}

static int
is_under_way(const struct lookup *l)
{
	return (l->v4.status == -1 || l->v6.status == -1);
}

/* Those who wait are told from a timer, so never from within c-ares. */
static void
on_answer(void *arg, int status, int tries UNUSED, unsigned char *data, int len)
{
	struct query *q = arg;
	struct lookup *l = q->lookup;

	q->status = status == ARES_SUCCESS ? parse_answer(q, data, len) :
					     status;
	if (l->expires == 0 && (!is_under_way(l) || q->found.n > 0))
		loop_add(l->timer, is_under_way(l) ? LAGGARD_MS : 0);
}

/* c-ares would draw the id from a device that uplink cannot open. */
static void
ask(struct lookup *l, struct query *q, int type)
{
	unsigned char *packet;
	int len, status;

	*q = (struct query){ l, .status = -1 };
	if ((status = ares_create_query(l->name, ns_c_in, type,
		 arc4random() & 0xffff, 1, &packet, &len, 0)) != ARES_SUCCESS) {
		on_answer(q, status, 0, NULL, 0);
		return;
	}
	ares_send(channel, packet, len, on_answer, q);
	ares_free_string(packet);
}

static void
on_settled(int fd UNUSED, short what UNUSED, void *arg)
{
	struct lookup *l = arg;
	struct resolve_wait *w;

	l->found = l->v4.found;
	for (size_t i = 0; i < l->v6.found.n; i++)
		addresses_add(&l->found, &l->v6.found.v[i]);
	if (l->found.n == 0) {
		l->ttl = TTL_MIN;
		l->error = l->v4.status == ARES_ETIMEOUT ||
			l->v4.status == ARES_ECONNREFUSED ?
		    "the host's nameservers do not answer" :
		    "the name has no address";
	}
	l->expires = monotonic_ms() + l->ttl * 1000;
	while ((w = LIST_FIRST(&l->waits)) != NULL) {
		resolve_cancel(w);
		w->done(w->arg, &l->found, l->error);
	}
	loop_free(&l->timer);
}

static void
ask_both(struct lookup *l)
{
	l->timer = loop_timer(on_settled, l);
	l->v6.status = -1;
	ask(l, &l->v4, ns_t_a);
	ask(l, &l->v6, ns_t_aaaa);
	schedule_retry();
}

static void
lookup_free(struct lookup *l)
{
	while (!LIST_EMPTY(&l->waits))
		resolve_cancel(LIST_FIRST(&l->waits));
	TAILQ_REMOVE(&lookups, l, entry);
	nlookups--;
	loop_free(&l->timer);
	free(l);
}

/* Also drops, oldest first, what is stale or too much. */
static struct lookup *
lookup_find(const char *name)
{
	struct lookup *l, *next;
	int64_t now = monotonic_ms();
	int stale;

	TAILQ_FOREACH_SAFE(l, &lookups, entry, next) {
		stale = l->expires != 0 && l->expires < now;
		if (!stale && strcmp(l->name, name) == 0)
			return (l);
		if ((stale || nlookups > LOOKUPS_KEPT) && l->timer == NULL &&
		    !is_under_way(l))
			lookup_free(l);
	}
	return (NULL);
}

static struct lookup *
lookup_new(const char *name)
{
	struct lookup *l = xcalloc(1, sizeof(*l));
	struct attr hosts = grant_common(COMMON_HOSTS);
	const struct egress *egress = grant->egress;

	memcpy(l->name, name, strlen(name) + 1);
	l->ttl = TTL_MAX;
	TAILQ_INSERT_TAIL(&lookups, l, entry);
	nlookups++;

	for (size_t i = 0; i < egress->upstream.nhosts; i++)
		if (strcmp(egress->upstream.hosts[i].name, name) == 0)
			addresses_add(
			    &l->found, &egress->upstream.hosts[i].address);
	if (l->found.n == 0)
		hostfiles_lookup(hosts.value, hosts.len, name, &l->found);
	if (l->found.n > 0) {
		l->expires = INT64_MAX;
		return (l);
	}

	if (channel == NULL)
		open_channel(grant_common(COMMON_RESOLV_CONF));
	ask_both(l);
	return (l);
}

void
resolve(const struct host *host, struct resolve_wait *w)
{
	struct addresses found = { { host->address }, 1 };
	const char *error = NULL;
	struct lookup *l;

	if (!host->is_address) {
		if ((l = lookup_find(host->name)) == NULL)
			l = lookup_new(host->name);
		if (l->expires == 0) {
			LIST_INSERT_HEAD(&l->waits, w, entry);
			w->waiting = 1;
			return;
		}
		found = l->found;
		error = l->error;
	}
	w->done(w->arg, &found, error);
}

void
resolve_try(void)
{
	static struct lookup l = { .name = TRIAL_HOST };

	open_channel((struct attr){ .value = "" });
	ask_both(&l);
	while (l.expires == 0)
		event_base_loop(loop_base(), EVLOOP_ONCE);
	_exit(0);
}

void
resolve_cancel(struct resolve_wait *w)
{
	if (w->waiting)
		LIST_REMOVE(w, entry);
	w->waiting = 0;
}

static void
close_channel(void)
{
	if (channel == NULL)
		return;
	ares_destroy(channel);
	event_del(retry_timer);
	channel = NULL;
}

void
resolve_trim(void)
{
	struct lookup *l;

	TAILQ_FOREACH(l, &lookups, entry)
		if (is_under_way(l))
			return;
	close_channel();
}

void
resolve_reset(void)
{
	struct lookup *l, *next;

	close_channel();
	TAILQ_FOREACH_SAFE(l, &lookups, entry, next)
		lookup_free(l);
}
