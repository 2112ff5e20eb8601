#ifndef POSTGRES_SCRAM_H
#define POSTGRES_SCRAM_H

/* The client's side of SCRAM-SHA-256 (RFC 5802, RFC 7677). */

#include "base/buf.h"

#define SCRAM_KEY_LEN 32

/* All zeros to begin with. */
struct scram {
	struct buf binding;    /* the GS2 header and the channel's data */
	struct buf transcript; /* the AuthMessage so far */
	size_t nonce_at;       /* in it */
	unsigned char server_signature[SCRAM_KEY_LEN];
};

/* cert_hash is the tls-server-end-point binding, if len is not 0. */
void scram_first(struct scram *scram, const char *user, const char *nonce,
    const void *cert_hash, size_t len, struct buf *out);

/* These take the server's messages, and return -1 for one that is wrong. */
int scram_final(struct scram *scram, const void *password, size_t password_len,
    const char *message, size_t len, struct buf *out);
int scram_verify(const struct scram *scram, const char *message, size_t len);

void scram_clear(struct scram *scram);

#endif
