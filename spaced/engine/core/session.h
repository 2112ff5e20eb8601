#ifndef CORE_SESSION_H
#define CORE_SESSION_H

/*
 * Sessions of the web console.  api can act as root, or as a client without a
 * key, only by showing the token of one.  Only a token's hash is kept.
 */

#include <sys/types.h>

#include <bsd/sys/queue.h>

#include <jansson.h>

#include "base/text.h"
#include "proto/api.h"
#include "core/error.h"

#define SESSION_ID_SIZE 65 /* a token's SHA-256, in hex */

enum session_kind {
	SESSION_LINK, /* not yet opened in a browser */
	SESSION_UNIX, /* from a link */
	SESSION_KEY,
};

struct console_session {
	TAILQ_ENTRY(console_session) entry;
	char id[SESSION_ID_SIZE];
	enum session_kind kind;
	char client[NAME_SIZE];
	uid_t uid; /* who asked for the link, or NO_UID */
	gid_t gid; /* the client's unix_group at that time */
	int64_t expires;
	int64_t ttl;	/* of a link: how long its session will last */
	json_t *doctor; /* or NULL */
};

TAILQ_HEAD(console_sessions, console_session);
extern struct console_sessions console_sessions; /* oldest first */

void sessions_load(void);

void session_id(char id[SESSION_ID_SIZE], const char *token);

/* Whether it has time left, and the config in force would still grant it. */
int session_holds(const struct console_session *session);

/* The session with that id if it holds, or NULL. */
struct console_session *session_get(const char *id);

/* Record a copy of draft under a new token. */
const struct error *session_add(
    const struct console_session *draft, char token[SESSION_TOKEN_LEN + 1]);

/* It is freed, even if its record cannot be removed. */
const struct error *session_remove(struct console_session *session);

json_t *session_json(const struct console_session *session);

#endif
