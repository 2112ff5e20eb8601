#ifndef PUSH_H
#define PUSH_H

/*
 * The list of commands with which a git push begins (gitprotocol-pack(5)), and
 * the report with which a server refuses them.
 */

#include "base/buf.h"

#define PUSH_LIST_MAX ((size_t)8 << 20) /* some 60,000 refs */
#define PUSH_REF_MAX  1024

struct push {
	/* For each command: its ref, old id and new id, each with a NUL. */
	struct buf refs;
	struct buf options; /* each with a NUL */
	int takes_report;   /* the client understands push_report() */
	const char *error;  /* constant text, after PUSH_MALFORMED */
	size_t size;	    /* of what has been read, once inflated */
};

enum push_status { PUSH_PARTIAL, PUSH_WHOLE, PUSH_MALFORMED };

struct push *push_new(int is_gzip);
void push_free(struct push *push);

/*
 * Take the body's next bytes; last says that it ends with them.  Once the list
 * is whole or malformed, the answer stays the same.
 */
enum push_status push_read(
    struct push *push, const void *data, size_t len, int last);

/* The ref after this one, or the first after NULL.  NULL at the end. */
const char *push_next_ref(const struct push *push, const char *ref);

/* Add a reply's body that refuses every ref, each for the reason given. */
void push_report(const struct push *push,
    const char *(*reason)(const char *ref, void *arg), void *arg,
    struct buf *out);

#endif
