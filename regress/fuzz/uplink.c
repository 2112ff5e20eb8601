/*
 * A whole uplink, between a hostile edge and hostile servers.  The input is
 * steps of a byte, a 16-bit length and a body.  The byte has a stream's number
 * above, and below it a message of edge's or a deed of the latest server's.
 * No server is sent the denied path, and no head has the secret.
 */

#include <sys/mman.h>
#include <sys/param.h>

#include <ctype.h>
#include <string.h>
#include <unistd.h>

#include "../../proxyd/uplink/dispatch.h"
#include "../../proxyd/uplink/flow.h"
#include "../../proxyd/uplink/grant.h"
#include "../../proxyd/uplink/origin.h"
#include "../../proxyd/uplink/record.h"
#include "../../proxyd/uplink/uplink.h"
#include "../../spaced/audit/event.h"
#include "channel.h"

#define SECRET	    "open-sesame"
#define DENIED	    " /shut"
#define SERVERS_MAX 64
#define STEP_BITS   6

enum { SERVER_SENDS = 60, SERVER_CLOSES, NEW_GRANT };

/* Every name has its address here, so none is looked up. */
static const char config[] =
    "credentials: {k: {env: K, header: X}}\n"
    "upstream: {hosts: {a.b: 192.0.2.1, c.b: 192.0.2.2}}\n"
    "groups:\n"
    "  g:\n"
    "    - {host: a.b, ports: 80, networks: 192.0.2.0/24}\n"
    "    - {host: a.b, ports: 80, paths: '/shut*', action: deny}\n"
    "    - {host: c.b, networks: 192.0.2.0/24, credential: k}\n"
    "    - {networks: 192.0.2.0/24, ports: 81, protocol: tcp}\n";

static struct server {
	int fd;
	int is_unchecked; /* its first line has yet to come */
} servers[SERVERS_MAX];
static size_t nservers;
struct peer *keyd;

int __wrap_socket(int, int, int);
int __wrap_connect(int, const struct sockaddr *, socklen_t);
_Noreturn void __wrap_ares_send(void);

int
__wrap_socket(int family UNUSED, int type, int protocol UNUSED)
{
	int pair[2];

	if (nservers == SERVERS_MAX || socketpair(AF_UNIX, type, 0, pair) == -1)
		return (-1);
	servers[nservers++].fd = pair[0];
	return (pair[1]);
}

int
__wrap_connect(int fd UNUSED, const struct sockaddr *sa, socklen_t len UNUSED)
{
	struct sockaddr_in sin;

	memcpy(&sin, sa, sizeof(sin));
	if (sin.sin_family != AF_INET ||
	    ntohl(sin.sin_addr.s_addr) >> 8 != 0xc00002)
		abort();
	servers[nservers - 1].is_unchecked = sin.sin_port == htons(80);
	return (0);
}

void
__wrap_ares_send(void)
{
	abort();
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

static void
heard(const struct peer *peer, const struct msg *msg)
{
	struct buf json = { 0 };
	struct head head;

	if (peer == link_peer && msg->type == LINK_RESPONSE &&
	    (link_parse_response(msg, &head) == -1 ||
		memmem(msg->data, msg->len, SECRET, strlen(SECRET)) != NULL))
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

	if (type == SERVER_SENDS)
		send(*latest, body, len, MSG_NOSIGNAL);
	else if (type == SERVER_CLOSES)
		fd_close(latest);
	else if (type == NEW_GRANT) {
		origins_retire();
		flows_review();
	} else if (tell(link_peer,
		       (struct msg){
			   type, what >> STEP_BITS, body, len, -1 }) == -1)
		return (-1);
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
	while (nservers > 0)
		fd_close(&servers[--nservers].fd);
	return (0);
}
