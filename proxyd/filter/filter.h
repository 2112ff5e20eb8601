#ifndef FILTER_H
#define FILTER_H

/*
 * What a reply passes through on its way to the guest: scrubbing and redaction.
 * Those overwrite bytes and move none, so a plain body keeps its length.  A
 * compressed body is decoded to be searched, and goes on as it came for as long
 * as nothing in it has to be masked.
 */

#include "base/buf.h"
#include "policy/policy.h"
#include "coding.h"
#include "range.h"
#include "scrub.h"

#define FILTER_PIECE	  (64 << 10)
#define GRPC_UNPACKED_MAX (16 << 20) /* clients take 4 MiB by default */

/*
 * Nothing is held back past the end of a message, or a peer that waits for one
 * would wait for ever.  Compressed WebSocket messages are an error, so do not
 * pass on the guest's Sec-WebSocket-Extensions.  Those of gRPC are searched.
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

/* By how much a range must be widened for all of it to be masked. */
struct margin filter_margin(const struct filter *filter);

/* Whether a header or trailer is to be left out. */
int filter_drops(const struct filter *filter, const char *name, size_t len);

/* Mask, in place, a reason phrase or a header's or trailer's name or value. */
void filter_text(struct filter *filter, void *text, size_t len);

/*
 * Before the first filter_run(), unless it is plain bytes.  WebSocket frames,
 * which may be cut anew, are never in a coding.
 */
void filter_body(
    struct filter *filter, enum coding coding, enum framing framing);

/* A body that proves not to be in its coding is to be searched as it is. */
void filter_excuse_coding(struct filter *filter);
int filter_has_excused(const struct filter *filter);

/*
 * Masking changes the length of a compressed body, so a head that gives one
 * should wait.  After filter_hold(), nothing comes out while filter_head() says
 * so: until the body has been searched, or too much of it waits, or
 * filter_release() is called.  In the last two cases the length is dropped,
 * unless keep_length; then a body that has to be masked after all fails.
 */
enum filter_head {
	FILTER_HEAD_SAME,
	FILTER_HEAD_WAITS,
	FILTER_HEAD_UNSIZED,
	FILTER_HEAD_DECODED, /* the body comes out masked, and in no coding */
};

void filter_hold(struct filter *filter, int keep_length);
void filter_release(struct filter *filter);
enum filter_head filter_head(const struct filter *filter);

/*
 * Move about FILTER_PIECE bytes, or unpacked messages, from in to out.  last
 * says that the body ends, whole, with in.  If it was cut instead, never say
 * so: what is held back may be most of a secret.
 */
enum filter_status filter_run(
    struct filter *filter, struct buf *in, int last, struct buf *out);
const char *filter_error(const struct filter *filter);

#endif
