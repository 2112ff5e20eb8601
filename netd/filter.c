/* A cell's nftables rules.  Holds CAP_NET_ADMIN; takes no input at all. */

#include <malloc.h>
#include <stdio.h>
#include <string.h>

#include <nftables/libnftables.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "proto/gateway.h"
#include "proto/net.h"
#include "cellnet.h"

#define QUOTE(x)  #x
#define STRING(x) QUOTE(x)

#define IDLE_MS 100

/*
 * No connection tracking: a segment from the agent's port that opens nothing
 * either belongs to one of the host's connections or is reset by TCP.  While
 * no edge listens, tproxy does not match, and so all is refused.
 */
/* clang-format off */
static const char rules[] =
    "table inet spaced {\n"
    "	counter refused {}\n"
    "	chain guest {\n"
    "		type filter hook prerouting priority filter; policy drop\n"
    "		iifname \"lo\" accept\n"
    "		ip saddr " NET_GUEST_ADDR " ip daddr " NET_HOST_ADDR
		    " tcp sport " STRING(NET_AGENT_PORT)
		    " tcp flags & (syn | ack) != syn accept\n"
    "		ip saddr " NET_GUEST_ADDR " meta l4proto tcp"
		    " tproxy ip to :" STRING(GATEWAY_TCP_PORT) " accept\n"
    "		ip saddr " NET_GUEST_ADDR " udp dport " STRING(GATEWAY_DNS_PORT)
		    " tproxy ip to :" STRING(GATEWAY_DNS_PORT) " accept\n"
    "		counter name refused\n"
    "		log group " STRING(GATEWAY_LOG_GROUP) " queue-threshold 1\n"
    "		reject with tcp reset\n"
    "		reject with icmpx port-unreachable\n"
    "	}\n"
    "	chain forward {\n"
    "		type filter hook forward priority filter; policy drop\n"
    "	}\n"
    "}\n";
/* clang-format on */

/*
 * A context's socket belongs to one namespace, so each is used once.  On some
 * kernels, closing it right after a commit waits for an RCU grace period, so
 * that is left until the next cell or an idle moment.
 */
static struct nft_ctx *spent;
static struct event *idle_timer;

static void
free_spent(void)
{
	if (spent != NULL)
		nft_ctx_free(spent);
	spent = NULL;
}

static void
on_idle(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	free_spent();
	malloc_trim(0); /* it took over half a megabyte */
}

static void
free_later(struct nft_ctx *nft)
{
	if (idle_timer == NULL)
		idle_timer = loop_timer(on_idle, NULL);
	spent = nft;
	loop_add(idle_timer, IDLE_MS);
}

int
filter_create(char error[ERROR_SIZE])
{
	struct nft_ctx *nft;
	const char *why;
	int rv;

	free_spent();
	if ((nft = nft_ctx_new(NFT_CTX_DEFAULT)) == NULL ||
	    nft_ctx_buffer_error(nft) != 0)
		fatalx("out of memory");
	if ((rv = nft_run_cmd_from_buffer(nft, rules)) != 0) {
		why = nft_ctx_get_error_buffer(nft);
		snprintf(error, ERROR_SIZE,
		    "cannot load the packet filter: %.*s; the kernel needs "
		    "nf_tables, nft_tproxy, nft_log and "
		    "nft_reject_inet",
		    (int)strcspn(why, "\n"), why);
	}
	free_later(nft);
	return (rv == 0 ? 0 : -1);
}
