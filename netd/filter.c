/* A cell's nftables rules.  Holds CAP_NET_ADMIN; takes no input at all. */

#include <stdio.h>
#include <string.h>

#include <nftables/libnftables.h>

#include "cellnet.h"
#include "loop.h"
#include "net.h"
#include "util.h"

#define QUOTE(x)  #x
#define STRING(x) QUOTE(x)

#define SPENT_MAX 32
#define SPENT_MS  100

/*
 * No connection tracking: a segment from the agent's port that opens nothing
 * either belongs to one of the host's connections or is reset by TCP.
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
    "		counter name refused\n"
    "		reject with tcp reset\n"
    "		reject with icmpx port-unreachable\n"
    "	}\n"
    "	chain forward {\n"
    "		type filter hook forward priority filter; policy drop\n"
    "	}\n"
    "}\n";
/* clang-format on */

/*
 * A context's socket belongs to one namespace, so each is used once.  Closing
 * it right after a commit would wait for an RCU grace period; a moment later it
 * waits for nothing.
 */
static struct nft_ctx *spent[SPENT_MAX];
static size_t nspent;

static void
free_spent(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	while (nspent > 0)
		nft_ctx_free(spent[--nspent]);
}

static void
free_later(struct nft_ctx *nft)
{
	static struct event *timer;

	if (timer == NULL)
		timer = loop_timer(free_spent, NULL);
	spent[nspent++] = nft;
	loop_add(timer, SPENT_MS);
}

int
filter_create(char error[ERROR_SIZE])
{
	struct nft_ctx *nft;
	const char *why;
	int rv;

	if (nspent == SPENT_MAX)
		free_spent(-1, 0, NULL);
	if ((nft = nft_ctx_new(NFT_CTX_DEFAULT)) == NULL ||
	    nft_ctx_buffer_error(nft) != 0)
		fatalx("out of memory");
	if ((rv = nft_run_cmd_from_buffer(nft, rules)) != 0) {
		why = nft_ctx_get_error_buffer(nft);
		snprintf(error, ERROR_SIZE,
		    "cannot load the packet filter: %.*s; the kernel needs "
		    "nf_tables and nft_reject_inet",
		    (int)strcspn(why, "\n"), why);
	}
	free_later(nft);
	return (rv == 0 ? 0 : -1);
}
