#ifndef ATTR_H
#define ATTR_H

/*
 * Attribute lists: the message bodies of the control and agent protocols,
 * whose two ends may be of different releases.  Each attribute is a 32-bit key,
 * a 32-bit length and a value.  A key may repeat.  Numbers are never reused.
 */

#include <stddef.h>
#include <stdint.h>

#include "base/buf.h"

/* A key says what its value is. */
#define ATTR_BYTES  0x00000
#define ATTR_STRING 0x10000 /* ends at its only NUL */
#define ATTR_NUMBER 0x20000 /* 64 bits; a flag is 1, or absent */

/* Kinds are not bits: an unknown one is as unchecked as bytes. */
#define ATTR_KIND(key) ((key) & ~0xffffU)

enum attr_key {
	A_SEED = ATTR_BYTES + 1,
	A_CERTIFICATE, /* PEM */

	A_BLOCKS = ATTR_BYTES + 32, /* each a struct range, of 4K blocks */

	A_ARG = ATTR_STRING + 1,
	A_ENV, /* KEY=VALUE */
	A_USER,
	A_CWD,
	A_TAG,
	A_PATH,
	A_NAME,
	A_TARGET,
	A_TEXT,
	A_SANDBOX,
	A_CLIENT,
	A_TEMPLATE,
	A_LABEL, /* KEY=VALUE */
	A_SNAPSHOT,
	A_GROUP,
	A_METHOD,
	A_URL,
	A_ADDRESS,
	A_NODE,
	A_IMAGE,
	A_VOLUME, /* NAME:/PATH[:ro] */
	A_PORT_TOKEN,

	/* See policy/narrowing.h. */
	A_ALLOW_OUT = ATTR_STRING + 96,
	A_DENY_OUT,
	A_HEADER,
	A_SECRET,
	A_SEALED,

	A_APPROVAL = ATTR_STRING + 112,

	A_TITLE = ATTR_STRING + 160,

	A_LATER = ATTR_STRING + 224, /* a second SNAPSHOT */

	A_BUILD_TAG = ATTR_STRING + 768,
	A_BASE, /* a reference (proto/build.h) */

	A_VERSION = ATTR_NUMBER + 1,
	A_TIME, /* nanoseconds since 1970 */
	A_REHEARSE,
	A_INDEX,
	A_STDIN,
	A_TTY,
	A_ROWS,
	A_COLS,
	A_DETACH,
	A_TOKEN,
	A_PID,
	A_SIGNAL,
	A_WHOLE_GROUP,
	A_STATUS,
	A_ERRNO,
	A_PORT,
	A_COUNT,
	A_MODE,
	A_SIZE,
	A_TIMEOUT, /* milliseconds */
	A_TTL,	   /* milliseconds */
	A_TIED,
	A_ALL,
	A_FOLLOW,
	A_AFTER,
	A_VERIFY,
	A_IDLE, /* milliseconds */
	A_COLD,
	A_DISK,
	A_NO_GROUPS,
	A_CANCEL,
	A_PUBLIC,

	A_NARROW = ATTR_NUMBER + 96,
	A_DENIED,
	A_NO_WRITES,

	A_SETUP = ATTR_NUMBER + 768,

	A_DEPTH = ATTR_NUMBER + 128,
	A_DESCRIBE,
	A_EXPIRY_ACTION = A_DESCRIBE + 2,

	A_OOM_KILLS = ATTR_NUMBER + 160,
	A_UNFINISHED,

	A_HISTORY = ATTR_NUMBER + 176,
	A_NO_HISTORY,
	A_STEP,

	A_CPUS = ATTR_NUMBER + 192,
	A_MEMORY_SIZE, /* bytes */
	A_DISK_SIZE,

	A_READ_ONLY = ATTR_NUMBER + 224,
	A_UID,
	A_GID,
	A_FORCE,
	A_ACCESS_TIME, /* as TIME */
	A_CHANGE_TIME,
	A_PATCH,
	A_ASPECTS,
	A_OLD_MODE,
	A_OLD_UID,
	A_OLD_GID,
};

/* A list that attrs_parse() has checked.  It points into the message. */
struct attrs {
	const unsigned char *data;
	size_t len;
};

struct attr {
	uint32_t key;
	const void *value; /* a C string if the key says so */
	size_t len;
};

void attr_add(struct buf *b, uint32_t key, const void *value, size_t len);
void attr_add_string(struct buf *b, uint32_t key, const char *s);
void attr_add_number(struct buf *b, uint32_t key, uint64_t n);

int attrs_parse(struct attrs *list, const void *data, size_t len);

/* Step a, at first all zeros, to the next attribute with key (0 for any). */
int attrs_next(const struct attrs *list, uint32_t key, struct attr *a);

#define ATTR_FOREACH(a, list, key) \
	for (struct attr a = { 0 }; attrs_next((list), (key), &(a));)

/* The first value under key, or NULL or otherwise. */
const char *attrs_string(const struct attrs *list, uint32_t key);
uint64_t attrs_number(
    const struct attrs *list, uint32_t key, uint64_t otherwise);
size_t attrs_count(const struct attrs *list, uint32_t key);

#endif
