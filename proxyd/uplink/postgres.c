/*
 * PostgreSQL's start-up, with the guest and then with the server.  This runs in
 * uplink and holds a password.  Neither side is trusted, and nothing that the
 * server says during the login reaches the guest, bar the code of an error.
 */

#include <sys/param.h>

#include <arpa/inet.h>

#include <stdlib.h>
#include <string.h>

#include <openssl/evp.h>
#include <openssl/x509.h>

#include "base/base64.h"
#include "base/util.h"
#include "postgres.h"
#include "postgres_scram.h"

#define MESSAGE_MAX 10000 /* as the server has it for a start-up packet */
#define NONCE_LEN   18

/* The filter knows the messages of no later version, and of no option. */
#define MAJOR_VERSION 3
#define MINOR_MAX     2
#define MINOR_MASK    0xffff
#define OPTION_PREFIX "_pq_."

#define CODE_CANCEL 80877102
#define CODE_SSL    80877103
#define CODE_GSS    80877104

#define AUTH_OK	      0
#define AUTH_SASL     10
#define AUTH_CONTINUE 11
#define AUTH_FINAL    12

#define MECHANISM	"SCRAM-SHA-256"
#define MECHANISM_BOUND "SCRAM-SHA-256-PLUS"

enum state {
	STATE_GUEST,
	STATE_ASKED_TLS,
	STATE_HANDSHAKE,
	STATE_STARTED,
	STATE_SENT_FIRST,
	STATE_SENT_FINAL,
	STATE_VERIFIED,
	STATE_OVER,
};

struct postgres {
	enum state state;
	char *user;
	unsigned char *password;
	size_t password_len;
	struct buf startup; /* to send once TLS is up, less its length */
	int cancel;	    /* it asks to cancel a query, and needs no login */
	int declined;	    /* the guest's requests for encryption */
	uint32_t asked_minor, minor; /* the guest's, and the one in use */
	struct buf options;	     /* the names of those that it asked for */
	uint32_t noptions;
	unsigned char cert_hash[EVP_MAX_MD_SIZE];
	unsigned int cert_hash_len;
	struct scram scram;
	const char *error;
};

static uint32_t
get32(const unsigned char *p)
{
	uint32_t n;

	memcpy(&n, p, sizeof(n));
	return (ntohl(n));
}

static void
add32(struct buf *b, uint32_t n)
{
	n = htonl(n);
	buf_add(b, &n, sizeof(n));
}

static void
add_string(struct buf *b, const char *s)
{
	buf_add(b, s, strlen(s) + 1);
}

/* Send body, and free it.  The first message has no type. */
static void
add_message(struct buf *out, const char *type, struct buf *body)
{
	buf_add_text(out, type);
	add32(out, body->len + 4);
	buf_add(out, body->data, body->len);
	buf_free(body);
}

/* Take a terminated string from [*p, end), or return NULL. */
static const char *
take_string(const unsigned char **p, const unsigned char *end)
{
	const unsigned char *s = *p, *nul = memchr(s, '\0', end - s);

	if (nul == NULL)
		return (NULL);
	*p = nul + 1;
	return ((const char *)s);
}

static void
add_error(struct buf *to_guest, const char *code, const char *reason)
{
	struct buf body = { 0 };

	add_string(&body, "SFATAL");
	add_string(&body, "VFATAL");
	buf_add(&body, "C", 1);
	add_string(&body, code);
	buf_add_text(&body, "Mspaced: ");
	add_string(&body, reason);
	add_string(&body, "");
	add_message(to_guest, "E", &body);
}

void
postgres_refuse(struct buf *to_guest, const char *reason)
{
	add_error(to_guest, "08004", reason);
}

static enum postgres_step
postgres_fail(struct postgres *pg, struct buf *to_guest, const char *reason)
{
	postgres_refuse(to_guest, reason);
	pg->error = reason;
	pg->state = STATE_OVER;
	return (POSTGRES_FAILED);
}

struct postgres *
postgres_new(const char *user, const void *password, size_t len)
{
	struct postgres *pg = xcalloc(1, sizeof(*pg));

	pg->user = xstrdup(user);
	pg->password = memcpy(xcalloc(len + 1, 1), password, len);
	pg->password_len = len;
	return (pg);
}

void
postgres_free(struct postgres *pg)
{
	if (pg == NULL)
		return;
	explicit_bzero(pg->password, pg->password_len);
	free(pg->password);
	free(pg->user);
	buf_free(&pg->startup);
	buf_free(&pg->options);
	scram_clear(&pg->scram);
	free(pg);
}

/* Keep the guest's settings, under the credential's user. */
static int
postgres_rewrite(
    struct postgres *pg, const unsigned char *p, const unsigned char *end)
{
	const char *key, *value;

	pg->asked_minor = get32(p) & MINOR_MASK;
	pg->minor = MIN(pg->asked_minor, MINOR_MAX);
	add32(&pg->startup, MAJOR_VERSION << 16 | pg->minor);
	add_string(&pg->startup, "user");
	add_string(&pg->startup, pg->user);
	for (p += 4; (key = take_string(&p, end)) != NULL && *key != '\0';) {
		if ((value = take_string(&p, end)) == NULL)
			return (-1);
		if (strncmp(key, OPTION_PREFIX, strlen(OPTION_PREFIX)) == 0) {
			add_string(&pg->options, key);
			pg->noptions++;
		} else if (strcmp(key, "user") != 0) {
			add_string(&pg->startup, key);
			add_string(&pg->startup, value);
		}
	}
	add_string(&pg->startup, "");
	return (key != NULL && p == end ? 0 : -1);
}

enum postgres_step
postgres_guest(struct postgres *pg, struct buf *in, struct buf *to_guest)
{
	static const char bad[] = "this port is for PostgreSQL, protocol 3";
	uint32_t len, code;

	while (in->len >= 4) {
		if ((len = get32(in->data)) < 8 || len > MESSAGE_MAX)
			return (postgres_fail(pg, to_guest, bad));
		if (in->len < len)
			break;
		code = get32(in->data + 4);
		if ((code == CODE_SSL || code == CODE_GSS) && len == 8 &&
		    pg->declined++ < 2) {
			buf_add(to_guest, "N", 1);
			buf_drop(in, len);
			continue;
		}
		if ((pg->cancel = code == CODE_CANCEL))
			buf_add(&pg->startup, in->data + 4, len - 4);
		else if (code >> 16 != MAJOR_VERSION ||
		    postgres_rewrite(pg, in->data + 4, in->data + len) == -1)
			return (postgres_fail(pg, to_guest, bad));
		buf_drop(in, len);
		return (POSTGRES_DIAL);
	}
	return (POSTGRES_WAIT);
}

void
postgres_connected(struct postgres *pg, struct buf *to_server)
{
	add32(to_server, 8);
	add32(to_server, CODE_SSL);
	pg->state = STATE_ASKED_TLS;
}

void
postgres_secured(struct postgres *pg, const X509 *cert, struct buf *to_server)
{
	const EVP_MD *md;
	int nid;

	/* RFC 5929: the signature's own hash, but no weaker than SHA-256. */
	if (cert != NULL &&
	    X509_get_signature_info((X509 *)cert, &nid, NULL, NULL, NULL) ==
		1) {
		md = nid == NID_md5 || nid == NID_sha1 ?
		    EVP_sha256() :
		    EVP_get_digestbynid(nid);
		if (md == NULL ||
		    X509_digest(cert, md, pg->cert_hash, &pg->cert_hash_len) !=
			1)
			pg->cert_hash_len = 0;
	}
	add_message(to_server, "", &pg->startup);
	pg->state = STATE_STARTED;
}

static const char *
postgres_begin_scram(struct postgres *pg, const unsigned char *p,
    const unsigned char *end, struct buf *to_server)
{
	unsigned char random[NONCE_LEN];
	struct buf nonce = { 0 }, first = { 0 }, body = { 0 };
	const char *name;
	int plain = 0, bound = 0;

	while ((name = take_string(&p, end)) != NULL) {
		plain |= strcmp(name, MECHANISM) == 0;
		bound |= strcmp(name, MECHANISM_BOUND) == 0 &&
		    pg->cert_hash_len > 0;
	}
	if (!plain && !bound)
		return ("the server does not offer " MECHANISM);
	arc4random_buf(random, sizeof(random));
	base64_add(&nonce, random, sizeof(random));
	add_string(&nonce, "");

	/* The server takes the user's name from the start-up packet. */
	scram_first(&pg->scram, "", (const char *)nonce.data, pg->cert_hash,
	    bound ? pg->cert_hash_len : 0, &first);
	add_string(&body, bound ? MECHANISM_BOUND : MECHANISM);
	add32(&body, first.len);
	buf_add(&body, first.data, first.len);
	add_message(to_server, "p", &body);
	buf_free(&first);
	buf_free(&nonce);
	pg->state = STATE_SENT_FIRST;
	return (NULL);
}

/* One authentication message.  Returns NULL, or why the login has failed. */
static const char *
postgres_authenticate(struct postgres *pg, const unsigned char *p, size_t len,
    struct buf *to_server)
{
	uint32_t code = get32(p);
	const char *text = (const char *)p + 4;
	struct buf body = { 0 };

	if (code == AUTH_OK &&
	    (pg->state == STATE_STARTED || pg->state == STATE_VERIFIED)) {
		pg->state = STATE_OVER;
	} else if (pg->state == STATE_STARTED) {
		if (pg->password_len == 0)
			return (
			    "the server wants a password, and the credential "
			    "has only a certificate; use the method cert in "
			    "pg_hba.conf");
		if (code != AUTH_SASL)
			return (
			    "the server wants a login weaker than " MECHANISM);
		return (postgres_begin_scram(pg, p + 4, p + len, to_server));
	} else if (pg->state == STATE_SENT_FIRST && code == AUTH_CONTINUE &&
	    scram_final(&pg->scram, pg->password, pg->password_len, text,
		len - 4, &body) == 0) {
		add_message(to_server, "p", &body);
		pg->state = STATE_SENT_FINAL;
	} else if (pg->state == STATE_SENT_FINAL && code == AUTH_FINAL &&
	    scram_verify(&pg->scram, text, len - 4) == 0) {
		pg->state = STATE_VERIFIED;
	} else {
		buf_free(&body);
		return ("the server did not prove that it knows the password");
	}
	return (NULL);
}

/* NegotiateProtocolVersion, if the guest gets less than it asked for. */
static void
postgres_negotiate(const struct postgres *pg, struct buf *to_guest)
{
	struct buf body = { 0 };

	if (pg->minor == pg->asked_minor && pg->noptions == 0)
		return;
	add32(&body, MAJOR_VERSION << 16 | pg->minor);
	add32(&body, pg->noptions);
	buf_add(&body, pg->options.data, pg->options.len);
	add_message(to_guest, "v", &body);
}

/* The server's own words are not passed on: no filter has seen them. */
static enum postgres_step
postgres_refused(struct postgres *pg, const unsigned char *p,
    const unsigned char *end, struct buf *to_guest)
{
	static const char *const reasons[][2] = {
		{ "28P01", "the server refused the credential's password" },
		{ "28000", "the server does not admit the credential's user" },
		{ "3D000", "the database does not exist" },
		{ "53300", "the server has too many connections" },
		{ "57P03", "the server is starting up or shutting down" },
	};
	const char *field;

	while ((field = take_string(&p, end)) != NULL)
		for (size_t i = 0; field[0] == 'C' && i < nitems(reasons); i++)
			if (strcmp(field + 1, reasons[i][0]) == 0) {
				add_error(
				    to_guest, reasons[i][0], reasons[i][1]);
				pg->error = reasons[i][1];
				pg->state = STATE_OVER;
				return (POSTGRES_FAILED);
			}
	return (postgres_fail(pg, to_guest, "the server refused the login"));
}

enum postgres_step
postgres_server(struct postgres *pg, struct buf *in, struct buf *to_server,
    struct buf *to_guest)
{
	const char *error = NULL;
	uint32_t len;

	if (pg->state == STATE_ASKED_TLS && in->len > 0) {
		/*
		 * Anything after the S would pass for having come within TLS.
		 */
		if (in->len > 1 || in->data[0] != 'S')
			return (postgres_fail(
			    pg, to_guest, "the server does not offer TLS"));
		buf_drop(in, 1);
		pg->state = STATE_HANDSHAKE;
		return (POSTGRES_TLS);
	}
	if (pg->state == STATE_STARTED && pg->cancel)
		pg->state = STATE_OVER;

	while (pg->state >= STATE_STARTED && pg->state != STATE_OVER &&
	    in->len >= 5) {
		if ((len = get32(in->data + 1)) < 8 || len > MESSAGE_MAX)
			return (postgres_fail(
			    pg, to_guest, "the server is not PostgreSQL"));
		if (in->len - 1 < len)
			break;
		if (in->data[0] == 'E')
			return (postgres_refused(
			    pg, in->data + 5, in->data + 1 + len, to_guest));
		if (in->data[0] == 'R')
			error = postgres_authenticate(
			    pg, in->data + 5, len - 4, to_server);
		else if (in->data[0] == 'v')
			pg->minor = MIN(
			    pg->minor, get32(in->data + 5) & MINOR_MASK);
		else if (in->data[0] != 'N')
			error = "the server is not PostgreSQL";
		if (error != NULL)
			return (postgres_fail(pg, to_guest, error));

		/* The guest's login ends with the server's own "OK". */
		if (pg->state == STATE_OVER)
			postgres_negotiate(pg, to_guest);
		else
			buf_drop(in, 1 + len);
	}
	if (pg->state != STATE_OVER)
		return (POSTGRES_WAIT);
	return (pg->error == NULL ? POSTGRES_READY : POSTGRES_FAILED);
}

const char *
postgres_error(const struct postgres *pg)
{
	return (pg->error);
}
