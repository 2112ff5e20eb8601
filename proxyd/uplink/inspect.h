#ifndef INSPECT_H
#define INSPECT_H

/*
 * Requests that are judged, or signed, by more than their head.  Such a flow
 * waits with its body in f->body, and no server has heard of it.
 */

#include "flow.h"

enum inspection {
	INSPECT_PASS,
	INSPECT_WAIT,	 /* for more of the body */
	INSPECT_REFUSED, /* and perhaps freed */
};

/*
 * inspect.c.  Route a prepared request once it has passed; call again for each
 * piece of its body while f->inspecting.  This may free it.
 */
void inspect_run(struct flow *f);
/* Whether f may keep so much in all.  If so, it counts until it is sent. */
int inspect_has_room(struct flow *f, size_t size);
/* Of len bytes that have been sent, how many edge is still to be credited. */
size_t inspect_repay(struct flow *f, size_t len);
void inspect_free(struct flow *f);
/* 1 for a body in gzip, 0 for none, and -1 for any other coding. */
int inspect_coding(const struct head *head);

#define INSPECT_NO_ROOM                                                    \
	"the sandbox has 64 MiB of requests waiting to be judged; try it " \
	"again"

/* Answer with body, which is taken, once the guest has sent all of its own. */
void inspect_answer(
    struct flow *f, unsigned int status, const char *type, struct buf *body);

/* fetches.c.  The last says that only its path is that of a git fetch. */
enum inspection fetches_inspect(struct flow *f);
int fetches_is_pretence(const struct flow *f);

/* pushes.c.  The last sets f->verdict if a new grant denies the push. */
enum inspection pushes_inspect(struct flow *f);
int pushes_may_go_on(struct flow *f);

/* signing.c, likewise.  A request that passes has been signed. */
enum inspection signing_inspect(struct flow *f);
int signing_may_go_on(struct flow *f);
void signing_free(struct flow *f);

/* copies.c, under an AWS credential.  Why its source is denied, or NULL. */
const char *copies_check(const struct flow *f);
/* If it is a copy, log the verdict on its source, as on a GET. */
void copies_record(const struct flow *f);

/* With f->signing: whether the head has been kept, and what became of it. */
int signing_holds_reply(struct flow *f, const struct head *head);
enum inspection signing_check_reply(struct flow *f);

#endif
