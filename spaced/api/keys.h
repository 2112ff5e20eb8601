#ifndef KEYS_H
#define KEYS_H

/* Clients, and the three things that show a request to be one's. */

#include <jansson.h>

#include "base/text.h"
#include "ipc/attr.h"

#define DIGEST_SIZE 32
#define TOKEN_SIZE  (2 * NAME_SIZE + 2 * DIGEST_SIZE + 1)

struct client {
	char name[NAME_SIZE];
	unsigned char key[DIGEST_SIZE]; /* hashed */
	struct buf grants;		/* TEMPLATE*, GROUP* and PUBLIC? */
};

/*
 * Gather API_CLIENTs, and then put them in the place of all earlier ones.
 * revoke is called for each client whose key has changed or gone.
 */
int keys_add(const struct attrs *list);
void keys_commit(void (*revoke)(const char *client));

/* A client's grants, with its default GROUPs.  They last until a commit. */
struct attrs keys_grants(const char *client);

/* These return NULL if there is none.  A client lasts until a commit. */
const struct client *keys_check_key(const char *key);

/* These set *sandbox, which a request need not name. */
const struct client *keys_check_token(const char *token, const char **sandbox);
const struct client *keys_check_signature(const char *signature,
    const char *before, const char *after, const char **sandbox);

/*
 * The token for one sandbox, good for as long as its client's key; empty if
 * that has gone.  From now on the sandbox's signatures are known.
 */
const char *keys_token(const char *client, const char *sandbox);

/* What keys_check_signature() takes for that sandbox.  The caller frees it. */
char *keys_sign(const char *client, const char *sandbox, const char *before,
    const char *after);

/* The token for its ports alone.  Neither token can be worked out from the
 * other. */
void keys_port_token(
    char token[TOKEN_SIZE], const char *client, const char *sandbox);
const struct client *keys_check_port_token(
    const char *token, char sandbox[NAME_SIZE]);

/* Likewise, for the files of one volume. */
void keys_volume_token(
    char token[TOKEN_SIZE], const char *client, const char *volume);
const struct client *keys_check_volume_token(
    const char *token, const char *volume);

/* The engine's token for a session, bound to the key that has opened it. */
void keys_session_token(
    char token[TOKEN_SIZE], const char *client, const char *session);
const struct client *keys_check_session_token(const char *token);

/* It has been destroyed. */
void keys_forget(const char *client, const char *sandbox);

/*
 * A create's Idempotency-Key, and the sandbox that it made or NULL.  *same says
 * whether that create had this request.
 */
void keys_note_create(const char *client, const char *sandbox, const char *key,
    const json_t *request);
const char *keys_recall_create(
    const char *client, const char *key, const json_t *request, int *same);

#endif
