#ifndef POSTGRES_H
#define POSTGRES_H

/*
 * Logging in to PostgreSQL on a guest's behalf.  No I/O is done here: each call
 * takes what it can use from in, and adds to the buffers what is to be sent.
 */

#include "base/buf.h"

enum postgres_step {
	POSTGRES_WAIT, /* send what was added; call again with more */
	POSTGRES_DIAL, /* connect, then call postgres_connected() */
	POSTGRES_TLS,  /* shake hands and verify, then postgres_secured() */

	/*
	 * Send what was added, then relay both ways, beginning with what is
	 * left of each side's input.  Filter with FRAMING_POSTGRES.
	 */
	POSTGRES_READY,
	POSTGRES_FAILED, /* send the guest what was added, and close */
};

struct postgres;

/*
 * It keeps copies of both, and wipes the password.  With none, only a client
 * certificate can log it in.
 */
struct postgres *postgres_new(
    const char *user, const void *password, size_t len);
void postgres_free(struct postgres *pg);

/* The guest's bytes, until DIAL.  A request for encryption is declined. */
enum postgres_step postgres_guest(
    struct postgres *pg, struct buf *in, struct buf *to_guest);
void postgres_connected(struct postgres *pg, struct buf *to_server);

/* The server's bytes, before TLS and within it, until READY. */
enum postgres_step postgres_server(struct postgres *pg, struct buf *in,
    struct buf *to_server, struct buf *to_guest);

/* cert, the server's X509, binds the login to this connection. */
struct x509_st;
void postgres_secured(
    struct postgres *pg, const struct x509_st *cert, struct buf *to_server);

/* Why it failed, as constant text for the audit log. */
const char *postgres_error(const struct postgres *pg);

/* An error that the guest's client will show, as when dialling fails. */
void postgres_refuse(struct buf *to_guest, const char *reason);

#endif
