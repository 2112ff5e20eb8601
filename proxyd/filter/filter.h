#ifndef FILTER_H
#define FILTER_H

/*
 * What a reply passes through on its way to the guest: content decoding, then
 * scrubbing and redaction.  Those two overwrite bytes and move none, so a body
 * keeps its length unless it is decoded.
 */

#include "buf.h"
#include "coding.h"
#include "policy.h"
#include "scrub.h"

#define FILTER_PIECE	  (64 << 10)
#define GRPC_UNPACKED_MAX (16 << 20) /* clients take 4 MiB by default */

/*
 * Nothing is held back past the end of a message, or a peer that waits for one
 * would wait for ever.  Compressed WebSocket messages are an error, so do not
 * pass on the guest's Sec-WebSocket-Extensions.  Those of gRPC are unpacked.
 */
enum framing {
	FRAMING_NONE,
	FRAMING_WEBSOCKET, /* a server's frames, after a 101 */
	FRAMING_GRPC,
	FRAMING_POSTGRES, /* a server's messages, after POSTGRES_READY */
};

/* FRAMING_GRPC or FRAMING_NONE, from a reply's Content-Type. */
enum framing framing_of_type(const char *value, size_t len);

enum filter_status {
	FILTER_HUNGRY, /* all of in is taken, and all that can be is in out */
	FILTER_MORE,   /* call again when out has room, even with in empty */
	FILTER_DONE,
	FILTER_FAILED, /* see filter_error(); cut the reply visibly */
};

struct filter;

/*
 * One for each reply.  scrub must outlive it; the verdict, which gives the
 * redactions and may be NULL, and its config need not.
 */
struct filter *filter_new(
    const struct scrub *scrub, const struct verdict *verdict);
void filter_free(struct filter *filter);

/* Whether there is nothing to look for, so that a body may go by undecoded. */
int filter_is_idle(const struct filter *filter);

/* Whether it makes every redaction that a newer verdict asks for. */
int filter_covers(const struct filter *filter, const struct verdict *verdict);

/* Whether a header or trailer is to be left out. */
int filter_drops(const struct filter *filter, const char *name, size_t len);

/* Mask, in place, a reason phrase or a header's or trailer's name or value. */
void filter_text(struct filter *filter, void *text, size_t len);

/* Before the first filter_run(), unless it is plain bytes. */
void filter_body(
    struct filter *filter, enum coding coding, enum framing framing);

/*
 * Move about FILTER_PIECE bytes, or unpacked messages, from in to out.  last
 * says that the body ends, whole, with in.  If it was cut instead, never say
 * so: what is held back may be most of a secret.
 */
enum filter_status filter_run(
    struct filter *filter, struct buf *in, int last, struct buf *out);
const char *filter_error(const struct filter *filter);

#endif
