#ifndef LINK_H
#define LINK_H

/*
 * The channel between a cell's edge and its uplink.  A message's id names a
 * stream, which edge opens: one question, one HTTP exchange or one tunnel.  A
 * message for a stream that has ended is ignored.
 */

#include <netinet/in.h>

#include <bsd/sys/queue.h>

#include "http/http.h"
#include "ipc/peer.h"

#define LINK_STREAMS_MAX 1024
#define LINK_DATA_MAX	 ((size_t)64 << 10)
#define LINK_HEAD_MAX	 (2 * HTTP_HEAD_MAX)
#define LINK_WINDOW	 ((size_t)32 << 10) /* a new stream's, each way */
#define LINK_NAME_MAX	 255
#define LINK_TEXT_MAX	 255
#define LINK_KEY_SIZE	 65 /* an uncompressed point of P-256 */
#define LINK_LEAF_MAX	 8192

enum link_msg {
	/* Questions: struct link_place, then a name.  Each gets an ANSWER. */
	LINK_RESOLVE = 1, /* a DNS query, with its type as the port */
	LINK_CONNECT,	  /* a new connection; no name */
	LINK_HELLO,	  /* its ClientHello, with the SNI if there is one */
	LINK_CERTIFY,	  /* no place but edge's public key, then the name */

	LINK_REQUEST, /* see link_send_request() */
	/* No stream: struct link_refused and a text, for the audit log. */
	LINK_REFUSED,
	LINK_TALLY, /* likewise, 32 bits: so many refusals that get no line */

	/* From uplink. */
	LINK_ANSWER = 16, /* struct link_answer; to CERTIFY, then a leaf */
	/*
	 * Perhaps some of 1xx, then the final one.  An exchange ends with its
	 * response, except that a 101 makes it a tunnel.
	 */
	LINK_RESPONSE,
	LINK_BROKEN, /* deliver what has come, then fail visibly */

	/* Either way.  A tunnel ends once END has gone both ways. */
	LINK_DATA = 32,
	LINK_END,    /* trailers, if any */
	LINK_CREDIT, /* 32 bits: that much more DATA may be sent */
	LINK_RESET,  /* end the stream now, discarding what is under way */
	/*
	 * 32 bits: the error code with which a peer in HTTP/2 ended the stream.
	 * Otherwise it is RESET from edge, and BROKEN from uplink.
	 */
	LINK_RST_STREAM,
};

/* What the guest connected to. */
struct link_place {
	struct in_addr addr;
	uint16_t port;
	uint16_t tls; /* for a request: whether it came under TLS */
};

enum link_verdict {
	LINK_DENY,
	LINK_FAIL,   /* for now, and not by the policy */
	LINK_ALLOW,  /* to CONNECT and HELLO: go on reading the guest's bytes */
	LINK_TUNNEL, /* the stream stays open, to carry them unread */
	/* Likewise, but edge ends the guest's TLS as the name that follows. */
	LINK_POSTGRES,
};

struct link_answer {
	uint32_t verdict;
	struct in_addr addr; /* to RESOLVE */
};

struct link_refused {
	struct link_place place;
	uint32_t protocol; /* IPPROTO_ */
};

struct link_request {
	struct link_place place;
	const char *sni; /* or empty */
	struct head head;
};

/* A stream's entry in the table, with its flow control.  Zeros are closed. */
struct link_stream {
	LIST_ENTRY(link_stream) entry;
	uint32_t id;
	int open;
	int64_t credit; /* DATA that we may send; filters can overdraw it */
	int64_t room;	/* DATA that we may be sent */
	size_t window, consumed;
};

/* Whichever of the two this process is not. */
extern struct peer *link_peer;

/* Make link_peer, whose callbacks get its name as arg. */
void link_init(int sock, const struct peer_ops *ops);

/* The closed callback of every channel, with the peer's name as arg: exit. */
_Noreturn void link_lost(void *name, const char *why);

/* Returns -1 if there are too many. */
int link_open(struct link_stream *s, uint32_t id);
void link_close(struct link_stream *s);
struct link_stream *link_find(uint32_t id);

void link_send(
    const struct link_stream *s, uint32_t type, const void *data, size_t len);
void link_send_data(struct link_stream *s, const void *data, size_t len);
size_t link_credit(const struct link_stream *s);
void link_take_credit(struct link_stream *s, const struct msg *msg);
/* That much DATA has left our buffers. */
void link_consumed(struct link_stream *s, size_t len);

void link_send_request(
    const struct link_stream *s, const struct link_request *request);
void link_send_response(const struct link_stream *s, const struct head *head);

/* These check the form but not the meaning, and point into the message. */
int link_parse_request(const struct msg *msg, struct link_request *request);
int link_parse_response(const struct msg *msg, struct head *head);
int link_parse_trailers(const struct msg *msg, struct fields *trailers);

#endif
