/* HTTP/1.1 with clients, who may be anyone and may be as slow as they like. */

#include <sys/socket.h>

#include <netdb.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <openssl/err.h>

#include "base/pem.h"
#include "base/util.h"
#include "http/http1.h"
#include "http/write1.h"
#include "ipc/listener.h"
#include "ipc/wire.h"
#include "engine.h"
#include "exchange.h"
#include "logs.h"
#include "relay.h"
#include "route.h"
#include "share.h"
#include "turn.h"

#define CONNS_MAX    4096
#define ACCEPT_BURST 64

/* In milliseconds. */
#define HEAD_WAIT     10000 /* from its first byte */
#define BODY_WAIT     10000 /* and one more for each BODY_RATE bytes */
#define BODY_RATE     16
#define PIECE_WAIT    300000
#define STRANGER_IDLE 60000
#define CLIENT_IDLE   620000 /* longer than the SDKs keep a connection */
#define LINGER	      5000

struct conn {
	TAILQ_ENTRY(conn) entry;
	struct conns *queue; /* while it may be closed to make room */
	struct wire *wire;
	struct event *timer;
	struct http1 parser;
	struct exchange *x;
	struct relay *kept; /* to the port that the last exchange was with */
	enum { CONN_IDLE, CONN_HEAD, CONN_BUSY, CONN_CLOSING, CONN_CUT } state;
	int draining; /* it is closing, and all of ours has left */
	int known;    /* a request of its has been authenticated */
	char address[64];
};

/* Oldest first. */
static TAILQ_HEAD(conns, conn) strangers = TAILQ_HEAD_INITIALIZER(strangers),
			       resting = TAILQ_HEAD_INITIALIZER(resting);
static size_t nconns;
static SSL_CTX *tls;

static void
enqueue(struct conn *c, struct conns *queue)
{
	if (c->queue != NULL)
		TAILQ_REMOVE(c->queue, c, entry);
	if ((c->queue = queue) != NULL)
		TAILQ_INSERT_TAIL(queue, c, entry);
}

static void
release(struct exchange *x)
{
	x->answered = 1;
	relay_end(x);
	logs_end(x);
	engine_close(x);
}

static void
exchange_free(struct exchange *x)
{
	if (x == NULL)
		return;
	release(x);
	share_return(x);
	turn_return(x);
	x->conn->x = NULL;
	free(x->method);
	free(x->authority);
	free(x->path);
	free(x->token);
	free(x->next_token);
	free(x->subject);
	free(x->detail);
	free(x->trouble);
	free(x->killed);
	buf_free(&x->fields);
	buf_free(&x->body);
	json_decref(x->params);
	json_decref(x->request);
	json_decref(x->sandbox);
	free(x);
}

static struct exchange *
exchange_new(struct conn *c, const struct head *head)
{
	struct exchange *x = c->x = xcalloc(1, sizeof(*x));

	x->conn = c;
	x->address = c->address;
	x->kept = &c->kept;
	x->method = xstrdup(head->method);
	x->authority = xstrdup(head->authority);
	x->query = x->path = xstrdup(head->target);
	strsep(&x->query, "?");
	buf_add(&x->fields, head->fields.data, head->fields.len);
	x->length = head->length;
	x->flags = head->flags;
	x->began = monotonic_ms();
	c->state = CONN_BUSY;
	event_del(c->timer);
	enqueue(c, NULL);
	return (x);
}

static void
conn_free(struct conn *c)
{
	exchange_free(c->x);
	relay_free(c->kept);
	enqueue(c, NULL);
	loop_free(&c->timer);
	(c->state == CONN_BUSY || c->state == CONN_CUT ? wire_free :
							 wire_close)(c->wire);
	nconns--;
	free(c);
}

static void
conn_rest(struct conn *c)
{
	c->state = CONN_IDLE;
	c->parser = (struct http1){ 0 };
	enqueue(c, c->known ? &resting : &strangers);
	loop_add(c->timer, c->known ? CLIENT_IDLE : STRANGER_IDLE);
}

/* To close with input unread would reset the connection under the answer. */
static void
conn_linger(struct conn *c)
{
	c->state = CONN_CLOSING;
	enqueue(c, c->known ? &resting : &strangers);
	loop_add(c->timer, c->known ? CLIENT_IDLE : LINGER);
	wire_shutdown(c->wire);
}

static void
refuse_head(struct conn *c, unsigned int status, const char *why)
{
	const struct head head = { "", "", "", .flags = HEAD_CLOSE };

	exchange_fail(exchange_new(c, &head), status, "%s", why);
}

/* Each step returns 1 after progress, 0 to wait, or -1 to end it all. */
static int
read_head(struct conn *c)
{
	struct head head;
	ssize_t used;

	if (wire_pending(c->wire) >= WIRE_OUT_MAX)
		return (0);
	if (c->wire->in.len > 0 && c->state == CONN_IDLE) {
		c->state = CONN_HEAD;
		loop_add(c->timer, HEAD_WAIT);
	}
	if ((used = http1_parse_request(&c->parser, &c->wire->in, &head)) ==
	    -1) {
		refuse_head(c, c->parser.status, c->parser.error);
		return (1);
	}
	if (used == 0 && c->wire->eof)
		conn_linger(c);
	if (used == 0)
		return (c->wire->eof);
	buf_drop(&c->wire->in, used);
	if (head.method != NULL)
		route_dispatch(exchange_new(c, &head));
	return (1);
}

static void
await_body(struct conn *c, const struct exchange *x)
{
	int64_t left = x->began + BODY_WAIT + (int64_t)x->body.len / BODY_RATE -
	    monotonic_ms();

	loop_add(c->timer, !x->whole ? PIECE_WAIT : left > 0 ? left : 0);
}

static void
refuse_size(struct exchange *x)
{
	exchange_fail(x, 413, "the body is over %zu KiB", x->body_max >> 10);
}

static int
read_body(struct conn *c, struct exchange *x)
{
	size_t room = x->body_max + x->whole - x->body.len;
	struct http1_piece piece;
	ssize_t used;

	event_del(c->timer);
	if (room == 0)
		return (0);
	if ((used = http1_parse_body(&c->parser, &c->wire->in, room, &piece)) ==
	    -1) {
		exchange_fail(x, c->parser.status, "%s", c->parser.error);
		return (1);
	}
	if (used == 0 && c->parser.state != HTTP1_DONE) {
		if (!x->is_upgraded)
			await_body(c, x);
		return (c->wire->eof ? -1 : 0);
	}
	buf_add(&x->body, piece.data, piece.len);
	buf_drop(&c->wire->in, used);
	x->body_ended = c->parser.state == HTTP1_DONE;
	if (x->body.len > x->body_max)
		refuse_size(x);
	else if (share_take(x, x->body.len) == 0 &&
	    (x->body_ended || !x->whole))
		x->on_body(x);
	return (1);
}

static int
send_lasting(struct conn *c, struct exchange *x)
{
	size_t len = x->unsent < (int64_t)WIRE_OUT_MAX ? (size_t)x->unsent :
							 WIRE_OUT_MAX;

	if (c->wire->deaf)
		return (-1);
	if (exchange_is_full(x))
		return (0);
	exchange_send(x, 200, x->lasting, len);
	x->lasting += len;
	loop_add(c->timer, STRANGER_IDLE);
	if (x->unsent == 0)
		exchange_end(x);
	return (1);
}

static int
step(struct conn *c)
{
	struct exchange *x = c->x;
	int closing;

	if (c->state == CONN_CUT || (c->wire->deaf && x == NULL))
		return (-1);
	if (c->state == CONN_CLOSING) {
		buf_drop(&c->wire->in, c->wire->in.len);
		if (c->wire->shut && !c->draining)
			loop_add(c->timer, LINGER);
		c->draining = c->wire->shut;
		return (c->wire->eof && c->wire->shut ? -1 : 0);
	}
	if (x == NULL)
		return (read_head(c));
	if (x->answered) {
		closing = x->flags & HEAD_CLOSE;
		exchange_free(x);
		(closing ? conn_linger : conn_rest)(c);
		return (1);
	}
	if (x->lasting != NULL)
		return (send_lasting(c, x));

	/* What the engine is asked is seen through, whoever is left to hear. */
	if ((x->relay != NULL || x->logs != NULL) &&
	    (c->wire->eof || c->wire->deaf))
		return (-1);
	if (x->relay != NULL && !exchange_is_full(x))
		relay_resume(x);
	return (x->body_ended ? 0 : read_body(c, x));
}

static void
run(void *arg)
{
	int rv;

	while ((rv = step(arg)) == 1)
		continue;
	if (rv == -1)
		conn_free(arg);
}

static void
on_timeout(int fd UNUSED, short what UNUSED, void *arg)
{
	struct conn *c = arg;

	if (c->state == CONN_HEAD)
		refuse_head(c, 408, "the request's header came too slowly");
	else if (c->state == CONN_BUSY)
		exchange_fail(c->x, 408, "the request's body came too slowly");
	else
		conn_free(c);
}

/* Idle connections never keep a new one out. */
static void
admit(int sock, const struct sockaddr *from, socklen_t len)
{
	struct conn *c = TAILQ_FIRST(
	    TAILQ_EMPTY(&strangers) ? &resting : &strangers);
	SSL *ssl = NULL;

	if (nconns == CONNS_MAX && c != NULL)
		conn_free(c);
	if (nconns == CONNS_MAX ||
	    (tls != NULL && (ssl = SSL_new(tls)) == NULL)) {
		close(sock);
		return;
	}
	nconns++;
	c = xcalloc(1, sizeof(*c));
	getnameinfo(
	    from, len, c->address, sizeof(c->address), NULL, 0, NI_NUMERICHOST);
	c->wire = wire_new(sock, 0, run, c);
	c->timer = loop_timer(on_timeout, c);
	conn_rest(c);
	if (ssl != NULL) {
		SSL_set_accept_state(ssl);
		wire_start_tls(c->wire, ssl);
	}
}

void
exchange_listen(int sock)
{
	const int on = 1;

	if (wire_prepare(sock) == -1 ||
	    setsockopt(sock, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof(on)) == -1)
		fatal("setsockopt");
	listener_start(sock, ACCEPT_BURST, admit);
}

const char *
exchange_use_tls(
    const void *chain, size_t chain_len, const void *key, size_t key_len)
{
	SSL_CTX *ctx = wire_tls_context(TLS_server_method());
	STACK_OF(X509) *certs = pem_certs(chain, chain_len);
	EVP_PKEY *private = pem_key(key, key_len);
	X509 *leaf = sk_X509_shift(certs);
	const char *why = NULL;

	if (leaf == NULL)
		why = "cert holds no certificate in PEM";
	else if (private == NULL)
		why = "key holds no private key in PEM, or an encrypted one";
	else if (!SSL_CTX_use_cert_and_key(ctx, leaf, private, certs, 1))
		why = "key is not that of cert, or they are too weak";
	SSL_CTX_free(why == NULL ? tls : ctx);
	if (why == NULL)
		tls = ctx;
	X509_free(leaf);
	pem_certs_free(certs);
	EVP_PKEY_free(private);
	ERR_clear_error();
	return (why);
}

int
exchange_has_tls(void)
{
	return (tls != NULL);
}

const char *
exchange_field(const struct exchange *x, const char *name)
{
	struct fields fields = fields_of(&x->fields);

	FIELDS_FOREACH(f, &fields)
		if (strcasecmp(f.name, name) == 0)
			return (f.value);
	return (NULL);
}

void
exchange_read_pieces(struct exchange *x, size_t max, step_fn *fn)
{
	x->conn->known = 1;
	x->body_max = max;
	x->on_body = fn;
	if (x->flags & HEAD_CONTINUE)
		buf_add_text(
		    &x->conn->wire->out, "HTTP/1.1 100 Continue\r\n\r\n");
	x->flags &= ~HEAD_CONTINUE;
}

void
exchange_read_whole(struct exchange *x, size_t max, step_fn *fn)
{
	x->whole = 1;
	x->body_max = max;
	if (x->length > (int64_t)max)
		refuse_size(x);
	else
		exchange_read_pieces(x, max, fn);
}

void
exchange_wake(struct exchange *x)
{
	wire_kick(x->conn->wire);
}

/* A length of -1 is not known. */
static void
write_head(struct exchange *x, unsigned int status, int64_t length,
    struct fields fields)
{
	struct buf *out = &x->conn->wire->out;
	struct head head = { .length = status == 204 || status == 101 ? -1 :
									length,
		.fields = fields };

	x->responding = 1;
	x->is_upgraded = status == 101;
	x->is_bodiless = !x->is_upgraded &&
	    (status == 204 || status == 304 || strcmp(x->method, "HEAD") == 0);
	x->unsent = x->is_bodiless ? 0 : head.length;
	x->chunked = x->unsent == -1 && !x->is_upgraded &&
	    !(x->flags & HEAD_HTTP10);
	if (x->conn->parser.state != HTTP1_DONE || x->client[0] == '\0' ||
	    (x->unsent == -1 && !x->chunked))
		x->flags |= HEAD_CLOSE;
	head.flags = x->is_upgraded ? HEAD_WEBSOCKET :
				      x->flags & (HEAD_CLOSE | HEAD_HTTP10);
	buf_add_text(out, "HTTP/1.1 ");
	write1_number(out, status, 10);
	buf_add_text(out, " ");
	buf_add_text(out, http_reason(status));
	buf_add_text(out, "\r\n");
	write1_fields(out, &head, x->chunked);
}

static void
write_own_head(struct exchange *x, unsigned int status, int64_t length)
{
	struct buf fields = { 0 };

	/* What a guest wrote is never a page of this origin's. */
	fields_add_text(&fields, "X-Content-Type-Options", "nosniff");
	if (length != 0)
		fields_add_text(&fields, "Content-Type",
		    dialect_content_type(x->dialect, status));
	if (x->session != NULL)
		fields_add_text(&fields, "Cache-Control", "no-store");
	if (x->next_token != NULL)
		fields_add_text(&fields, "X-Next-Token", x->next_token);
	x->status = status;
	write_head(x, status, length, fields_of(&fields));
	buf_free(&fields);
}

void
exchange_begin(struct exchange *x, unsigned int status, int64_t length,
    struct fields fields)
{
	x->status = 200;
	write_head(x, status, length, fields);
	if (x->is_upgraded) {
		x->conn->parser.state = HTTP1_UNTIL_CLOSE;
		x->body_ended = 0;
	}
	exchange_wake(x);
}

void
exchange_reply_lasting(
    struct exchange *x, const struct buf *body, struct fields fields)
{
	exchange_begin(x, 200, (int64_t)body->len, fields);
	x->lasting = body->data;
	enqueue(x->conn, &strangers);
}

static void
cut(struct exchange *x)
{
	x->conn->state = CONN_CUT;
	event_del(x->conn->timer);
	release(x);
	exchange_wake(x);
}

void
exchange_send(
    struct exchange *x, unsigned int status, const void *data, size_t len)
{
	if (x->answered)
		return;
	if (!x->responding)
		write_own_head(x, status, -1);
	if (x->is_bodiless)
		len = 0;
	if (status != x->status ||
	    (x->unsent != -1 && (int64_t)len > x->unsent)) {
		cut(x);
		return;
	}
	write1_data(&x->conn->wire->out, x->chunked, data, len);
	if (x->unsent != -1)
		x->unsent -= (int64_t)len;
	exchange_wake(x);
}

int
exchange_is_full(const struct exchange *x)
{
	return (wire_pending(x->conn->wire) >= WIRE_OUT_MAX);
}

void
exchange_end(struct exchange *x)
{
	if (x->answered)
		return;
	if (x->unsent > 0) {
		cut(x);
		return;
	}
	if (x->chunked)
		write1_last_chunk(&x->conn->wire->out, &(struct fields){ 0 });
	event_del(x->conn->timer);
	release(x);
	exchange_wake(x);
}

void
exchange_reply_bytes(struct exchange *x, unsigned int status, struct buf *body)
{
	if (!x->responding)
		write_own_head(x, status, body->len);
	exchange_send(x, status, body->data, body->len);
	exchange_end(x);
	buf_free(body);
}

void
exchange_reply(struct exchange *x, unsigned int status, json_t *value)
{
	struct buf body = { 0 };

	if (value != NULL)
		dialect_add_json(&body, value);
	exchange_reply_bytes(x, status, &body);
}

int
exchange_is_committed(const struct exchange *x)
{
	return (x->responding && x->dialect != DIALECT_STREAM);
}

void
exchange_fail(struct exchange *x, unsigned int status, const char *fmt, ...)
{
	struct buf body = { 0 };
	char why[2048];
	size_t len;
	va_list ap;

	if (exchange_is_committed(x) && !x->answered) {
		cut(x);
		return;
	}
	va_start(ap, fmt);
	vsnprintf(why, sizeof(why), fmt, ap);
	va_end(ap);
	len = strlen(why);
	if (x->killed != NULL)
		snprintf(why + len, sizeof(why) - len, "; %s", x->killed);
	exchange_reply_bytes(
	    x, dialect_add_failure(&body, x->dialect, status, why), &body);
}
