/* Dialling other nodes, at the addresses that etcd gives for them. */

#include <sys/socket.h>

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <errno.h>

#include "base/record.h"
#include "base/util.h"
#include "config/config.h"
#include "dial.h"
#include "frame.h"
#include "self.h"
#include "tls.h"

#define QUIET_SECONDS 3
#define LINK_TIMEOUT  10000 /* milliseconds without an acknowledgement */

static void
set_option(int sock, int level, int option, int value)
{
	setsockopt(sock, level, option, &value, sizeof(value));
}

/*
 * Only a link gets a timeout.  A stream may rightly go unread for long, and it
 * ends when its link does.
 */
void
dial_set_keepalive(int sock, int is_link)
{
	set_option(sock, SOL_SOCKET, SO_KEEPALIVE, 1);
	if (!is_link)
		return;
	set_option(sock, IPPROTO_TCP, TCP_KEEPIDLE, QUIET_SECONDS);
	set_option(sock, IPPROTO_TCP, TCP_KEEPINTVL, QUIET_SECONDS);
	set_option(sock, IPPROTO_TCP, TCP_USER_TIMEOUT, LINK_TIMEOUT);
}

struct wire *
dial(const struct node *node, uint64_t ticket, void (*run)(void *), void *arg)
{
	struct sockaddr_storage address = { 0 };
	struct buf hello = { 0 };
	struct wire *wire;
	int sock;

	if (config_address(record_text(node->report, "address"), &address) ==
	    -1) {
		errno = EDESTADDRREQ;
		return (NULL);
	}
	if ((sock = socket(address.ss_family,
		 SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) == -1 ||
	    wire_prepare(sock) == -1 ||
	    (connect(sock, (struct sockaddr *)&address, sizeof(address)) ==
		    -1 &&
		errno != EINPROGRESS)) {
		fd_close(&sock);
		return (NULL);
	}
	dial_set_keepalive(sock, ticket == 0);
	wire = wire_new(sock, 1, run, arg);
	wire_start_tls(wire, tls_new(node->name));
	attr_add_number(&hello, A_VERSION, LINK_VERSION);
	attr_add_string(&hello, A_NAME, self.cluster);
	attr_add_string(&hello, A_NODE, self.node);
	if (ticket != 0)
		attr_add_number(&hello, A_INDEX, ticket);
	frame_add(&wire->out, LINK_HELLO, 0, hello.data, hello.len);
	buf_free(&hello);
	return (wire);
}

const char *
dial_strerror(const struct wire *wire)
{
	if (wire->error == EPROTO)
		return (tls_strerror(wire->ssl, wire->tls_error));
	return (wire->error != 0 ? strerror(wire->error) :
				   "it closed the connection");
}
