/*
 * A whole uplink, between a hostile edge and hostile servers.  The input is
 * steps of a byte, a 16-bit length and a body.  The byte has a stream's number
 * above, and below it a message of edge's or a deed of the latest server's
 * or of the nameserver's.
 * No server is sent the denied path, and no head has the secret.
 */

#include <sys/mman.h>
#include <sys/param.h>

#include <arpa/nameser.h>

#include <ctype.h>
#include <string.h>
#include <unistd.h>

#include <ares.h>

#include "../../proxyd/uplink/dispatch.h"
#include "../../proxyd/uplink/flow.h"
#include "../../proxyd/uplink/grant.h"
#include "../../proxyd/uplink/origin.h"
#include "../../proxyd/uplink/record.h"
#include "../../proxyd/uplink/uplink.h"
#include "proto/egress_event.h"
#include "channel.h"

#define SECRET	    "open-sesame"
#define DENIED	    " /shut"
#define SERVERS_MAX 64
#define STEP_BITS   6

enum { ANSWER_V4 = 58, ANSWER_V6, SERVER_SENDS, SERVER_CLOSES, NEW_GRANT };

/* d.b is looked up, and e.b is behind the parent proxy. */
static const char config[] =
    "credentials: {k: {env: K, header: X}, p: {env: P, postgres_user: u},\n"
    "  s: {env: S, aws: {services: [s3, sts], regions: r}}}\n"
    "upstream:\n"
    "  hosts: {a.b: 192.0.2.1, c.b: 192.0.2.2, e.b: 192.0.2.3}\n"
    "  proxy:\n"
    "    url: http://192.0.2.9:3128\n"
    "    except: [a.b, c.b, d.b, 192.0.2.0/25]\n"
    "groups:\n"
    "  g:\n"
    "    - {host: a.b, ports: 80, networks: 192.0.2.0/24}\n"
    "    - {host: a.b, ports: 80, paths: '/shut*', action: deny}\n"
    "    - {host: a.b, ports: 80, paths: '/r/*', push: 'refs/heads/a*'}\n"
    "    - {host: a.b, networks: 192.0.2.0/24, credential: s}\n"
    "    - {host: c.b, networks: 192.0.2.0/24, credential: k}\n"
    "    - {networks: 192.0.2.0/24, ports: 81, protocol: tcp}\n"
    "    - {host: d.b, ports: 8080, networks: 192.0.2.0/24}\n"
    "    - {host: e.b, ports: [80, 443], networks: 192.0.2.0/24}\n"
    "    - {networks: 192.0.2.128/25, ports: 82, protocol: tcp}\n"
    "    - {host: 192.0.2.1, ports: 83, protocol: postgres, credential: p}\n";

static struct server {
	int fd;
	int is_unchecked; /* its first line has yet to come */
} servers[SERVERS_MAX];
static size_t nservers;
static struct question {
	ares_callback answer; /* or NULL */
	void *arg;
} questions[2];
struct peer *engine, *keyd;

int __wrap_socket(int, int, int);
int __wrap_connect(int, const struct sockaddr *, socklen_t);
void __wrap_ares_send(
    ares_channel, const uint8_t *, int, ares_callback, void *);

int
__wrap_socket(int family UNUSED, int type, int protocol UNUSED)
{
	int pair[2];

	if (nservers == SERVERS_MAX || socketpair(AF_UNIX, type, 0, pair) == -1)
		return (-1);
	servers[nservers++].fd = pair[0];
	return (pair[1]);
}

/* Of special addresses, only the rules' network may be dialled. */
int
__wrap_connect(int fd UNUSED, const struct sockaddr *sa, socklen_t len UNUSED)
{
	struct sockaddr_in6 sin6;
	struct sockaddr_in sin;
	struct address address;
	int is_ours = 0;

	if (sa->sa_family == AF_INET) {
		memcpy(&sin, sa, sizeof(sin));
		address_from_v4(&address, &sin.sin_addr);
		is_ours = ntohl(sin.sin_addr.s_addr) >> 8 == 0xc00002;
		servers[nservers - 1].is_unchecked = sin.sin_port == htons(80);
	} else {
		memcpy(&sin6, sa, sizeof(sin6));
		memcpy(&address, &sin6.sin6_addr, sizeof(address));
		servers[nservers - 1].is_unchecked = 0;
	}
	if (!is_ours && address_is_special(&address))
		abort();
	return (0);
}

/* A query ends with its type and class. */
void
__wrap_ares_send(ares_channel channel UNUSED, const uint8_t *query, int len,
    ares_callback answer, void *arg)
{
	questions[query[len - 3] != ns_t_a] = (struct question){ answer, arg };
}

static void
answer_with(struct question *q, const uint8_t *body, size_t len)
{
	struct question asked = *q;

	q->answer = NULL;
	if (asked.answer != NULL)
		asked.answer(asked.arg, ARES_SUCCESS, 0, (uint8_t *)body, len);
}

void
uplink_hold(enum hold reason UNUSED, int on UNUSED)
{
}

void
uplink_charge(int64_t requests UNUSED)
{
}

void
uplink_lost(void *name UNUSED, const char *why UNUSED)
{
	abort();
}

/* A refusal quotes the guest unmasked, so that it confirms no guess. */
static int guest_said_secret;

static int
has_secret(const void *data, size_t len)
{
	return (memmem(data, len, SECRET, strlen(SECRET)) != NULL);
}

static void
heard(const struct peer *peer, const struct msg *msg)
{
	struct buf json = { 0 };
	struct head head;

	if (peer == link_peer && msg->type == LINK_RESPONSE &&
	    (link_parse_response(msg, &head) == -1 ||
		(!guest_said_secret && has_secret(msg->data, msg->len))))
		abort();
	if (peer != link_peer && msg->type == EGRESS_EVENT &&
	    egress_event_json(&json, msg->data, msg->len) == -1)
		abort();
	buf_free(&json);
}

static void
set_up(void)
{
	struct buf common = { 0 }, body = { 0 };
	int fd = memfd_create("common", 0);

	attr_add(&common, COMMON_CONFIG, config, strlen(config));
	write_all(fd, common.data, common.len);
	attr_add_number(&body, GRANT_CLAIMED, 1);
	attr_add_string(&body, GRANT_GROUP, "g");
	attr_add_string(&body, GRANT_CREDENTIAL, "k");
	attr_add(&body, GRANT_SECRET, SECRET, strlen(SECRET));
	attr_add_string(&body, GRANT_CREDENTIAL, "p");
	attr_add(&body, GRANT_SECRET, SECRET, strlen(SECRET));
	attr_add_string(&body, GRANT_CREDENTIAL, "s");
	attr_add(&body, GRANT_SECRET, SECRET, strlen(SECRET));
	attr_add_string(&body, GRANT_KEY_ID, "id");
	grant = grant_new(body.data, body.len, fd);
	buf_free(&common);
	buf_free(&body);
	wire_init();
	record_init(-1);
	dispatch_init(-1);
}

static void
listen_as(struct server *s)
{
	static char text[INPUT_MAX];
	ssize_t n;

	while ((n = read(s->fd, text, sizeof(text) - 1)) > 0) {
		text[n] = '\0';
		text[strcspn(text, "\n")] = '\0';
		if (s->is_unchecked && isalpha((unsigned char)*text) &&
		    strstr(text, DENIED) != NULL)
			abort();
		s->is_unchecked = 0;
	}
}

static int
step(uint8_t what, const uint8_t *body, size_t len)
{
	uint32_t type = what & ((1 << STEP_BITS) - 1);
	int *latest = nservers > 0 ? &servers[nservers - 1].fd : &(int){ -1 };

	if (type == ANSWER_V4 || type == ANSWER_V6)
		answer_with(&questions[type - ANSWER_V4], body, len);
	else if (type == SERVER_SENDS)
		send(*latest, body, len, MSG_NOSIGNAL);
	else if (type == SERVER_CLOSES)
		fd_close(latest);
	else if (type == NEW_GRANT) {
		origins_retire();
		flows_review();
	} else {
		guest_said_secret |= has_secret(body, len);
		if (tell(link_peer,
			(struct msg){
			    type, what >> STEP_BITS, body, len, -1 }) == -1)
			return (-1);
	}
	turn();
	for (size_t i = 0; i < nservers; i++)
		listen_as(&servers[i]);
	return (0);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	size_t n;

	if (len > INPUT_MAX)
		return (0);
	if (grant == NULL)
		set_up();
	guest_said_secret = 0;
	for (size_t at = 0; at + 3 <= len; at += 3 + n) {
		n = MIN(
		    (size_t)(data[at + 1] | data[at + 2] << 8), len - at - 3);
		if (step(data[at], data + at + 3, n) == -1)
			break;
	}
	while (!TAILQ_EMPTY(&flows))
		/* NOLINTNEXTLINE(*.Malloc): it cannot follow TAILQ_REMOVE. */
		flow_free(TAILQ_FIRST(&flows));
	origins_retire();
	resolve_reset();
	memset(questions, 0, sizeof(questions));
	while (nservers > 0)
		fd_close(&servers[--nservers].fd);
	return (0);
}
