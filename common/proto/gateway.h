#ifndef GATEWAY_H
#define GATEWAY_H

/*
 * What the rest of the daemon says to the gateway, and hears from it.  There is
 * one keyd, and an edge and an uplink for each cell.  A cell's two live and die
 * together: each exits when it loses any of its channels, and the engine starts
 * a new pair.
 */

#include <stddef.h>
#include <stdint.h>

#include "base/buf.h"

#define SECRET_MIN	  12
#define SECRET_MAX	  (16 << 10)
#define HOST_ADDRS_MAX	  4096
#define SEARCH_MAX	  (256 << 10)
#define ASKS_MAX	  32   /* waiting, for each uplink */
#define ASK_TARGET_MAX	  4096 /* bytes */
#define GRANT_MAX	  (64 << 10)
#define NARROWING_MAX	  (1 << 20)
#define GATEWAY_FDS_MAX	  4096 /* for each edge and each uplink */
#define GATEWAY_TCP_PORT  1    /* where the cell's rules deliver all TCP */
#define GATEWAY_DNS_PORT  53
#define GATEWAY_LOG_GROUP 1  /* NFLOG */
#define GATEWAY_LOG_BYTES 64 /* of each packet: enough for its ports */

/* A name that the gateway serves itself, with its latest denials. */
#define GATEWAY_WHY "why.spaced.internal"

enum keyd_msg {
	KEYD_ENGINE = 1, /* from the parent: the channel to the engine */
	/*
	 * From the parent, at any time: the host's own addresses, 16 bytes
	 * each, with IPv4 as ::ffff:a.b.c.d.
	 */
	KEYD_ADDRESSES,

	/*
	 * From the parent, to load a configuration: CONFIG, a FILE for each
	 * file, then CHECK, which gets one answer.  Nothing changes before
	 * COMMIT, which may follow READY.  ABORT, or the next CONFIG, forgets
	 * the attempt.
	 */
	KEYD_CONFIG, /* the text of spaced.yaml */
	KEYD_FILE,   /* id: enum keyd_file; a descriptor; a credential's name */
	KEYD_CHECK,  /* id: enum keyd_check */
	KEYD_COMMIT,
	KEYD_ABORT,

	/*
	 * From the parent, when a ttl or a token runs out; the body is the
	 * credential's name.  RENEW carries the new output as KEYD_SECRET does.
	 * After EXPIRE, requests that need the credential fail until a RENEW.
	 */
	KEYD_RENEW,
	KEYD_EXPIRE,

	/* To the parent. */
	KEYD_READY = 16,
	KEYD_FAILED, /* text: the cause and the remedy */

	/* From the engine; the id is the cell's number. */
	KEYD_UPLINK = 32, /* a channel to its new uplink, which has no groups */
	/*
	 * A 32-bit serial, then the cell's groups from now on, each name ending
	 * with a NUL.  If the configuration lacks one, nothing is granted.
	 */
	KEYD_GRANT,
	KEYD_SEARCH, /* for no cell: a text, to be answered with FOUND */
	/*
	 * After each COMMIT but the first, and with no id: the grants now suit
	 * the new configuration.  Until then uplinks go on with the old one.
	 */
	KEYD_PROCEED,
	/*
	 * The narrowing (narrowing.h) that goes with the cell's GRANTs from the
	 * next on, and the CLIENT whose it is.
	 */
	KEYD_NARROW,
	KEYD_SEAL, /* for no cell: {CLIENT, HEADER*, SECRET*} */
	/*
	 * uint64_t: the XXH3 of the CA that the cell's guest trusts.  If that
	 * is a previous one, it signs for the cell in place of the present one.
	 */
	KEYD_SIGNER,

	/* To the engine. */
	KEYD_CA = 48, /* after each COMMIT: what guests must trust, in PEM */
	/*
	 * The serial of a GRANT, unless that was 0: it and all before it are in
	 * force, on open connections too.  A hostile uplink need not let this
	 * be sent, so wait for a limited time and then end it.
	 */
	KEYD_GRANTED,
	/* A byte for each of the text's: not 0 where that spells a secret. */
	KEYD_FOUND,
	/* To each SEAL in turn: an A_SEALED's text, or nothing without a key.
	 */
	KEYD_SEALED,
	KEYD_PREVIOUS_CA, /* before each KEYD_CA, likewise, for each such */
};

/* Which secrets are taken as expired, and do not fail the check. */
enum keyd_check { KEYD_EXCUSE_NONE, KEYD_EXCUSE_ABSENT, KEYD_EXCUSE_ANY };

/* keyd reads each to its end, without waiting. */
enum keyd_file {
	/*
	 * One for each credential, which the body names: its file, a memfd with
	 * its variable, or the pipe of its command once that has exited with 0.
	 * For one with tokens it is a pipe with the token, and may be absent.
	 */
	KEYD_SECRET = 1,
	KEYD_CLIENT_CERT, /* for each credential that has one */

	/* keyd fills either if it is empty, and then needs to write to it. */
	KEYD_CA_KEY,
	KEYD_CA_CERT,

	/* Those that the host has. */
	KEYD_ROOTS,	  /* PEM: once for the system's, once for ca_file */
	KEYD_RESOLV_CONF, /* resolv.conf(5) */
	KEYD_HOSTS,	  /* hosts(5) */

	/* What seals clients' header values; see keyd/seal.h. */
	KEYD_OWN_KEY,	 /* keyd fills it if it is empty */
	KEYD_SHARED_KEY, /* the cluster's snapshot key, if there is one */

	/* For each of ca.previous, in this order. */
	KEYD_PREVIOUS_KEY,
	KEYD_PREVIOUS_CERT,
};

/*
 * From the engine to edge, each once and with a descriptor, in any order.  edge
 * never answers.  The sockets are of the cell's namespace, and IPv4.
 */
enum edge_msg {
	EDGE_UPLINK = 1,
	EDGE_TCP,   /* listening, with IP_TRANSPARENT */
	EDGE_DNS,   /* UDP on GATEWAY_DNS_PORT, with IP_TRANSPARENT */
	EDGE_NFLOG, /* netlink, bound to GATEWAY_LOG_GROUP, copying packets */
	/* At any time, with no descriptor: the guest trusts another CA now. */
	EDGE_FORGET_LEAVES,
};

/*
 * From the engine to uplink, likewise.  AUDIT may wait until the cell is
 * claimed; everything is refused without it.
 */
enum uplink_msg {
	UPLINK_KEYD = 1,
	UPLINK_AUDIT,
	UPLINK_EDGE,
	/*
	 * Only in a cluster, again and again, and with no descriptor: int64_t,
	 * the time for watchdog_set().
	 */
	UPLINK_DEADLINE,
	/* With an ASK's id, and a text for the audit log: who said so. */
	UPLINK_APPROVE,
	UPLINK_DENY,

	/* To the engine, which does not trust it.  As an EGRESS_EVENT. */
	UPLINK_DENIED = 16,
	/*
	 * A flow waits for approval: its whole target and a NUL, and then the
	 * event.  No id is used twice.
	 */
	UPLINK_ASK,
	UPLINK_WITHDRAWN, /* with an ASK's id and no body: it waits no more */
	/*
	 * A flow that may change something outside is about to be sent.  With
	 * id 1, it is a tunnel that was reported before, and carries more.
	 */
	UPLINK_WRITE,
};

/* Beyond the base and event loop lists.  vmmd's filter must include both. */
extern const struct syscall_rule *const edge_syscalls;
extern const struct syscall_rule *const uplink_syscalls;

/* On an uplink's own channel to audit. */
enum egress_msg {
	EGRESS_EVENT = 1, /* to audit: struct egress_event, and its texts */
	/*
	 * To uplink: text when the log cannot be written, and empty once it can
	 * be again.  A new channel counts as healthy.
	 */
	EGRESS_HEALTH,
	/*
	 * To audit: uint32_t, so many decisions that get no line of their own.
	 * id: 1 if they were allowed.  audit sums them, and outlives uplink.
	 */
	EGRESS_TALLY,
	/*
	 * To uplink: text when its sandbox has used its share of the log's
	 * disk, and must begin no request or tunnel; empty once it may again.
	 */
	EGRESS_THROTTLE,
};

#define EGRESS_TEXTS_MAX 4096

/* After the texts, a push has three more for each ref: name, old id, new id. */
#define EGRESS_REF_TEXTS 3
#define EGRESS_REFS_MAX	 4096
#define EGRESS_BODY_MAX	 (EGRESS_TEXTS_MAX + EGRESS_REFS_MAX)

struct egress_event {
	uint16_t port;
	uint16_t allowed; /* 1 or 0 */
};

/* All follow in this order.  Each ends with a NUL and may be empty. */
enum egress_text {
	EGRESS_PROTOCOL, /* dns, http, https, tls, tcp, postgres, udp, ... */
	EGRESS_HOST,
	EGRESS_ADDRESS, /* that the host resolved to */
	EGRESS_METHOD,	/* for dns, the query's type */
	EGRESS_PATH,	/* without the query's values, and with tokens masked */
	EGRESS_RULE,
	EGRESS_CREDENTIAL, /* its name */
	EGRESS_REASON,
	EGRESS_NTEXTS,
};

#endif
