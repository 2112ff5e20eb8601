#ifndef WIRE_H
#define WIRE_H

/*
 * A TCP connection in the event loop, perhaps under TLS.  Its owner has one
 * callback, which runs whenever anything may have changed and does what the
 * state then allows: it takes from in and adds to out.  No call here runs it.
 * What is added in one turn of the loop leaves in one write.
 */

#include <openssl/ssl.h>

#include "base/buf.h"
#include "ipc/loop.h"

/* Reading stops above IN_MAX; owners stop adding above OUT_MAX. */
#define WIRE_IN_MAX  ((size_t)96 << 10)
#define WIRE_OUT_MAX ((size_t)64 << 10)

struct wire {
	struct buf in, out;
	int fd;
	SSL *ssl;
	int connecting;		 /* not yet by TCP */
	int handshaking;	 /* not yet by TLS */
	int eof;		 /* nothing will be added to in */
	int error;		 /* an errno, if that end was not orderly */
	int deaf;		 /* what is added to out goes nowhere */
	int shut;		 /* wire_shutdown() has taken effect */
	unsigned long tls_error; /* OpenSSL's, with EPROTO */
	uint64_t traffic;	 /* bytes on the socket, both ways */

	void (*run)(void *arg);
	void *arg;

	/* Private. */
	struct buf sealed;
	struct wire *lower; /* in place of fd */
	struct event *readable, *writable;
	int reading, blocked, closing, running, freed;
};

/* Once, before the first wire. */
void wire_init(void);
/* fn is to free what it can spare, whenever memory goes back to the kernel. */
void wire_on_tidy(void (*fn)(void));

/* The wire owns fd, which does not block. */
struct wire *wire_new(int fd, int connecting, void (*run)(void *), void *arg);
/* A wire within another, which it then owns: for TLS within TLS. */
struct wire *wire_stack(struct wire *lower);

/*
 * The peer sees a reset, unless the wire is shut or is freed by wire_close().
 * So what is cut short never looks complete, even if this process is killed.
 */
void wire_free(struct wire *wire);
void wire_close(struct wire *wire);
/*
 * For a socket before it becomes a wire; a listener's connections inherit it.
 */
int wire_prepare(int fd);

/* Write and run the callback in this turn, after a change from outside it. */
void wire_kick(struct wire *wire);
size_t wire_pending(const struct wire *wire);

/* Send the end of the stream, after all that is in out. */
void wire_shutdown(struct wire *wire);

/* A context for either side, with what they have in common. */
SSL_CTX *wire_tls_context(const SSL_METHOD *method);
/* Go on under ssl, which the wire then owns, from the bytes now in in. */
void wire_start_tls(struct wire *wire, SSL *ssl);
int wire_chose_h2(const struct wire *wire);

#endif
