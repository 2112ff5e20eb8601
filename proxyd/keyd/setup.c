/*
 * Reading and checking secrets, the CA and trust roots, from descriptors that
 * the parent opened.  No message here quotes what was read.
 */

#include <sys/mman.h>

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/pem.h"
#include "base/units.h"
#include "base/util.h"
#include "../keys.h"
#include "saslprep.h"
#include "setup.h"

#define CERTS_MAX     (64 * KIB)
#define HOST_FILE_MAX (16 * MIB)
#define UTF8_BOM      "\xef\xbb\xbf"

PRINTF_LIKE(2, 3)
static int
fail(struct setup *s, const char *fmt, ...)
{
	va_list ap;

	va_start(ap, fmt);
	if (s->error[0] == '\0')
		vsnprintf(s->error, sizeof(s->error), fmt, ap);
	va_end(ap);
	return (-1);
}

/* The room is taken at once, so that growing leaves no copy behind. */
static int
read_file(struct setup *s, const char *what, int fd, size_t max, struct buf *b)
{
	char size[UNITS_SIZE];
	ssize_t n;

	buf_wipe(b);
	buf_reserve(b, max + 1);
	if (fd_nonblock(fd) == -1)
		return (fail(s, "%s: %s", what, strerror(errno)));
	while (b->len <= max &&
	    (n = read(fd, b->data + b->len, max + 1 - b->len)) != 0) {
		/* A command's child may still hold its pipe open. */
		if (n == -1 && errno == EAGAIN)
			break;
		if (n == -1)
			return (fail(s, "%s: %s", what, strerror(errno)));
		b->len += n;
	}
	if (b->len > max)
		return (fail(s, "%s is over %s; is it the right file?", what,
		    units_format_size(size, max)));
	return (0);
}

/* As editors and commands leave it. */
static void
trim_secret(struct buf *b)
{
	if (b->len > 3 && memcmp(b->data, UTF8_BOM, 3) == 0)
		buf_drop(b, 3);
	while (b->len > 0 &&
	    (b->data[b->len - 1] == '\n' || b->data[b->len - 1] == '\r'))
		b->len--;
}

static const char *
check_client_cert(const struct secret *secret)
{
	const struct buf *pem = &secret->client_cert;
	EVP_PKEY *key = pem_key(secret->value.data, secret->value.len);
	STACK_OF(X509) *certs = pem_certs(pem->data, pem->len);
	const char *why = NULL;

	if (key == NULL)
		why = "its key must be in PEM, with no passphrase";
	else if (certs == NULL)
		why = "its client_cert must be in PEM";
	else if (X509_check_private_key(sk_X509_value(certs, 0), key) != 1)
		why = "its client_cert is not for its key";
	EVP_PKEY_free(key);
	pem_certs_free(certs);
	return (why);
}

/* Make a PostgreSQL password the one that its server knows. */
static const char *
prepare_password(struct secret *secret)
{
	struct buf *value = &secret->value, prepared = { 0 };
	const char *why = NULL;

	if (saslprep(value, SECRET_MAX, &prepared) == -1)
		why = "its password is too long once SASLprep has normalized "
		      "it; set a shorter one";
	else if (prepared.len != value->len ||
	    memcmp(prepared.data, value->data, value->len) != 0) {
		secret->original = *value;
		*value = prepared;
		return (NULL);
	}
	buf_wipe(&prepared);
	return (why);
}

/* Take [KEY_ID:]SECRET, and perhaps a line with a session token, apart. */
static const char *
split_aws_key(const struct credential *c, struct secret *secret)
{
	struct buf *value = &secret->value, *token = &secret->original;
	const unsigned char *end;
	size_t len;

	if ((end = memchr(value->data, '\n', value->len)) != NULL) {
		len = end - value->data;
		buf_add(token, end + 1, value->len - len - 1);
		value->len = len;
		trim_secret(value);
		if (token->len < SECRET_MIN ||
		    !aws_is_word(token->data, token->len))
			return ("its second line is not a session token");
	}
	if (c->aws.key_id != NULL) {
		snprintf(secret->key_id, sizeof(secret->key_id), "%s",
		    c->aws.key_id);
		return (NULL);
	}
	if ((end = memchr(value->data, ':', value->len)) == NULL ||
	    !aws_is_key_id(value->data, len = end - value->data))
		return ("give it an aws.key_id, or write its secret as "
			"KEY_ID:SECRET");
	snprintf(secret->key_id, sizeof(secret->key_id), "%.*s", (int)len,
	    (const char *)value->data);
	buf_drop(value, len + 1);
	return (NULL);
}

static int
check_secret(struct setup *s, const struct credential *c, struct secret *secret)
{
	struct buf *value = &secret->value;
	const char *why = NULL;

	buf_wipe(&secret->original);
	trim_secret(value);
	if (value->len == 0)
		why = "its secret is empty";
	else if (c->kind == CREDENTIAL_CLIENT_CERT)
		why = check_client_cert(secret);
	else if (c->kind != CREDENTIAL_AWS ||
	    (why = split_aws_key(c, secret)) == NULL)
		for (size_t i = 0; i < value->len; i++)
			if (iscntrl(value->data[i]))
				why = "its secret holds a control byte; "
				      "give one line of text";
	if (why == NULL && value->len >= SECRET_MIN &&
	    c->kind == CREDENTIAL_POSTGRES)
		why = prepare_password(secret);
	if (why == NULL && value->len < SECRET_MIN)
		return (fail(s,
		    "credential %s: its secret is under %d bytes%s, so masking "
		    "it would change ordinary text in replies, and a guest "
		    "could guess it; set a longer one",
		    c->name, SECRET_MIN,
		    secret->original.len > 0 && c->kind == CREDENTIAL_POSTGRES ?
			" after SASLprep" :
			""));
	return (why == NULL ? 0 : fail(s, "credential %s: %s", c->name, why));
}

static struct secret *
secret_of(struct setup *s, const struct credential *c)
{
	return (&s->secrets[c - s->config->egress->credentials]);
}

static int
read_credential(struct setup *s, enum keyd_file kind, const char *name, int fd)
{
	const struct credential *c = egress_credential(s->config->egress, name);
	char what[128];

	if (c == NULL)
		return (fail(s, "there is no credential %s", name));
	snprintf(what, sizeof(what), "credential %s: its %s", name,
	    kind == KEYD_SECRET ? "secret" : "client_cert");
	if (kind == KEYD_SECRET)
		return (read_file(
		    s, what, fd, SECRET_MAX, &secret_of(s, c)->value));
	return (
	    read_file(s, what, fd, CERTS_MAX, &secret_of(s, c)->client_cert));
}

/* Indexed, so that an uplink need parse only the root that a chain names. */
static void
add_roots(struct setup *s, const struct buf *pem)
{
	STACK_OF(X509) *certs = pem_certs(pem->data, pem->len);
	struct buf root = { 0 };
	unsigned char *der;
	uint32_t hash;
	X509 *cert;
	int len;

	if (certs == NULL && pem->len > 0)
		fail(s,
		    "upstream.ca_file, or the system's bundle of roots, "
		    "is not a list of certificates in PEM");
	for (int i = 0; i < sk_X509_num(certs); i++) {
		cert = sk_X509_value(certs, i);
		hash = X509_subject_name_hash(cert);
		der = NULL;
		if ((len = i2d_X509_AUX(cert, &der)) <= 0)
			fatalx("out of memory");
		buf_add(&root, &hash, sizeof(hash));
		buf_add(&root, der, len);
		attr_add(&s->roots, COMMON_ROOT, root.data, root.len);
		buf_drop(&root, root.len);
		OPENSSL_free(der);
	}
	buf_free(&root);
	pem_certs_free(certs);
}

static void
read_host_file(struct setup *s, enum keyd_file kind, int fd)
{
	const char *what = kind == KEYD_ROOTS ? "a file of trust roots" :
	    kind == KEYD_HOSTS		      ? "/etc/hosts" :
						"/etc/resolv.conf";
	struct buf text = { 0 };

	if (read_file(s, what, fd, HOST_FILE_MAX, &text) == 0) {
		if (kind == KEYD_ROOTS)
			add_roots(s, &text);
		else
			attr_add(&s->attrs,
			    kind == KEYD_HOSTS ? COMMON_HOSTS :
						 COMMON_RESOLV_CONF,
			    text.data, text.len);
	}
	buf_free(&text);
}

static const char *
save(int fd, const struct buf *pem)
{
	static char why[128];

	if (write_all(fd, pem->data, pem->len) == 0 && fsync(fd) == 0)
		return (NULL);
	snprintf(
	    why, sizeof(why), "cannot save a new one: %s", strerror(errno));
	return (why);
}

static void
read_seal_key(struct setup *s, enum keyd_file kind, int fd)
{
	int is_own = kind == KEYD_OWN_KEY;
	const char *what = is_own ? "seal.key in state_dir" :
				    "cluster: snapshot_key_file";
	const char *why = NULL;
	struct buf file = { 0 };

	if (read_file(s, what, fd, SECRET_MAX, &file) == 0 && is_own &&
	    file.len == 0) {
		seal_key_make(&file);
		why = save(fd, &file);
	}
	if (why != NULL)
		fail(s, "%s: %s", what, why);
	else if (seal_key_derive(&s->seal_keys[is_own ? SEAL_OWN : SEAL_SHARED],
		     &file) == -1)
		fail(
		    s, "%s is under %d bytes; restore it", what, SEAL_KEY_SIZE);
	buf_wipe(&file);
}

struct setup *
setup_new(const void *text, size_t len)
{
	struct setup *s = xcalloc(1, sizeof(*s));

	s->common = s->ca_key_fd = s->ca_cert_fd = -1;
	if ((s->config = config_parse("spaced.yaml", text, len, s->error)) ==
	    NULL)
		return (s);
	s->error[0] = '\0';
	s->secrets = xcalloc(
	    s->config->egress->ncredentials, sizeof(*s->secrets));
	attr_add(&s->attrs, COMMON_CONFIG, text, len);
	return (s);
}

static void
read_previous_ca(struct setup *s, enum keyd_file kind, int fd)
{
	struct ca *ca = &s->previous_cas[s->nprevious_cas];
	size_t nread = s->nprevious_cas + s->nexpired_cas;
	struct buf pem = { 0 };
	const char *why = NULL, *path;

	if (nread == s->config->egress->nprevious_cas)
		fatalx("parent: too many CAs");
	path = s->config->egress->previous_cas[nread].cert;
	if (read_file(s, "ca: previous: a file", fd, CERTS_MAX, &pem) == 0)
		why = kind == KEYD_PREVIOUS_KEY ? ca_load_key(ca, &pem) :
						  ca_load_cert(ca, &pem);
	buf_wipe(&pem);
	if (why != NULL)
		fail(s, "ca: previous: %s: %s", path, why);
	if (kind == KEYD_PREVIOUS_KEY || s->error[0] != '\0')
		return;
	if (!ca_has_expired(ca)) {
		s->nprevious_cas++;
		return;
	}
	/* Time alone must not keep the daemon from starting. */
	log_warnx("ca: previous: %s has expired, so its guests get the present "
		  "CA; remove it from the list",
	    path);
	ca_clear(ca);
	s->nexpired_cas++;
}

void
setup_add_file(struct setup *s, enum keyd_file kind, const char *name, int *fd)
{
	int *kept = kind == KEYD_CA_KEY ? &s->ca_key_fd : &s->ca_cert_fd;

	if (s->error[0] != '\0')
		return;
	if (kind == KEYD_SECRET || kind == KEYD_CLIENT_CERT)
		read_credential(s, kind, name, *fd);
	else if (kind == KEYD_CA_KEY || kind == KEYD_CA_CERT) {
		fd_close(kept);
		*kept = *fd;
		*fd = -1;
	} else if (kind == KEYD_OWN_KEY || kind == KEYD_SHARED_KEY)
		read_seal_key(s, kind, *fd);
	else if (kind == KEYD_PREVIOUS_KEY || kind == KEYD_PREVIOUS_CERT)
		read_previous_ca(s, kind, *fd);
	else
		read_host_file(s, kind, *fd);
}

/* The key is saved first, so that a crash in between is mended next time. */
static const char *
load_ca(struct setup *s, struct buf *key, struct buf *cert)
{
	const char *why = NULL;

	if (key->len == 0 && cert->len > 0)
		return ("it has a certificate but no key; restore the key, "
			"or remove the certificate to have both made anew");
	if (key->len == 0) {
		ca_make_key(key);
		why = save(s->ca_key_fd, key);
	}
	if (why != NULL || (why = ca_load_key(&s->ca, key)) != NULL)
		return (why);
	if (cert->len == 0) {
		ca_make_cert(&s->ca, cert);
		why = save(s->ca_cert_fd, cert);
	}
	if (why != NULL || (why = ca_load_cert(&s->ca, cert)) != NULL)
		return (why);
	return (ca_has_expired(&s->ca) ? "its certificate has expired" : NULL);
}

static void
check_ca(struct setup *s)
{
	struct buf key = { 0 }, cert = { 0 };
	const char *why;

	if (read_file(s, "ca: its key", s->ca_key_fd, SECRET_MAX, &key) == 0 &&
	    read_file(s, "ca: its cert", s->ca_cert_fd, CERTS_MAX, &cert) ==
		0 &&
	    (why = load_ca(s, &key, &cert)) != NULL)
		fail(s, "ca: %s", why);
	buf_wipe(&key);
	buf_wipe(&cert);
}

static void
seal_common(struct setup *s)
{
	attr_add(&s->attrs, COMMON_ROOTS, s->roots.data, s->roots.len);
	if ((s->common = memfd_create(
		 "gateway", MFD_CLOEXEC | MFD_ALLOW_SEALING)) == -1 ||
	    write_all(s->common, s->attrs.data, s->attrs.len) == -1 ||
	    fcntl(s->common, F_ADD_SEALS,
		F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE) == -1)
		fail(s, "cannot store the configuration: %s", strerror(errno));
}

static void
drop_inputs(struct setup *s)
{
	buf_free(&s->attrs);
	buf_free(&s->roots);
	fd_close(&s->ca_key_fd);
	fd_close(&s->ca_cert_fd);
}

static void
withdraw(struct setup *s, struct secret *secret)
{
	if (s->error[0] != '\0')
		log_warnx("%s; requests that need it will fail", s->error);
	s->error[0] = '\0';
	buf_wipe(&secret->value);
	buf_wipe(&secret->original);
}

int
setup_check(struct setup *s, enum keyd_check excuse)
{
	struct secret *secret;

	for (size_t i = 0;
	     s->error[0] == '\0' && i < s->config->egress->ncredentials; i++) {
		secret = &s->secrets[i];
		if (secret->value.base == NULL &&
		    (excuse != KEYD_EXCUSE_NONE ||
			s->config->egress->credentials[i].token != NULL))
			continue;
		if (check_secret(
			s, &s->config->egress->credentials[i], secret) == -1 &&
		    excuse == KEYD_EXCUSE_ANY)
			withdraw(s, secret);
	}
	if (s->error[0] == '\0')
		check_ca(s);
	if (s->error[0] == '\0')
		seal_common(s);
	drop_inputs(s);
	return (s->error[0] == '\0' ? 0 : -1);
}

/* Put a value last among the recent ones. */
static void
keep_recent(struct buf recent[SCRUB_KEPT], const struct buf *value)
{
	size_t gone = 0;

	if (value->len == 0)
		return;
	for (size_t i = 0; i < SCRUB_KEPT; i++)
		if (recent[i].len == value->len &&
		    memcmp(recent[i].data, value->data, value->len) == 0)
			gone = i;
	buf_wipe(&recent[gone]);
	for (size_t i = gone; i < SCRUB_KEPT - 1; i++)
		recent[i] = recent[i + 1];
	recent[SCRUB_KEPT - 1] = (struct buf){ 0 };
	buf_add(&recent[SCRUB_KEPT - 1], value->data, value->len);
}

static void
remember(const struct credential *c, struct secret *secret)
{
	/* A client's key is never sent, so it cannot come back. */
	if (c->kind == CREDENTIAL_CLIENT_CERT)
		return;
	keep_recent(secret->recent, &secret->value);
	keep_recent(secret->originals, &secret->original);
}

/* Make a credential's recent and present values known to the searcher. */
static void
learn(struct setup *s, const struct credential *c)
{
	const struct secret *secret = secret_of(s, c);

	for (size_t i = 0; i < SCRUB_KEPT; i++) {
		scrub_add(s->scrub, c->name, secret->recent[i].data,
		    secret->recent[i].len);
		scrub_add_original(s->scrub, c->name, secret->originals[i].data,
		    secret->originals[i].len);
	}
	scrub_add(s->scrub, c->name, secret->value.data, secret->value.len);
}

static void
inherit(struct secret *to, struct secret *from)
{
	for (size_t i = 0; i < SCRUB_KEPT; i++) {
		to->recent[i] = from->recent[i];
		to->originals[i] = from->originals[i];
		from->recent[i] = from->originals[i] = (struct buf){ 0 };
	}
}

void
setup_succeed(struct setup *s, struct setup *old)
{
	const struct credential *c, *before;
	struct secret *secret;

	s->scrub = scrub_new();
	for (size_t i = 0; i < s->config->egress->ncredentials; i++) {
		c = &s->config->egress->credentials[i];
		secret = &s->secrets[i];
		before = old != NULL ?
		    egress_credential(old->config->egress, c->name) :
		    NULL;
		if (before != NULL)
			inherit(secret, secret_of(old, before));
		/* Its server is down, and the parent says when this one ends.
		 */
		if (before != NULL && secret->value.len == 0 &&
		    token_sources_agree(before->token, c->token))
			buf_add(&secret->value,
			    secret_of(old, before)->value.data,
			    secret_of(old, before)->value.len);
		remember(c, secret);
		learn(s, c);
	}
}

void
setup_renew(struct setup *s, const char *name, int fd)
{
	const struct credential *c = egress_credential(s->config->egress, name);

	if (c == NULL)
		return;
	if (fd != -1 && read_credential(s, KEYD_SECRET, name, fd) == 0 &&
	    check_secret(s, c, secret_of(s, c)) == 0)
		remember(c, secret_of(s, c));
	else
		withdraw(s, secret_of(s, c));
	scrub_add(s->scrub, c->name, secret_of(s, c)->value.data,
	    secret_of(s, c)->value.len);
	scrub_add_original(s->scrub, c->name, secret_of(s, c)->original.data,
	    secret_of(s, c)->original.len);
}

void
setup_free(struct setup *s)
{
	if (s == NULL)
		return;
	for (size_t i = 0;
	     s->config != NULL && i < s->config->egress->ncredentials; i++) {
		buf_wipe(&s->secrets[i].value);
		buf_wipe(&s->secrets[i].client_cert);
		buf_wipe(&s->secrets[i].original);
		for (size_t j = 0; j < SCRUB_KEPT; j++) {
			buf_wipe(&s->secrets[i].recent[j]);
			buf_wipe(&s->secrets[i].originals[j]);
		}
	}
	free(s->secrets);
	scrub_free(s->scrub);
	config_free(s->config);
	ca_clear(&s->ca);
	for (size_t i = 0; i < PREVIOUS_CAS_MAX; i++)
		ca_clear(&s->previous_cas[i]);
	explicit_bzero(s->seal_keys, sizeof(s->seal_keys));
	fd_close(&s->common);
	drop_inputs(s);
	free(s);
}
