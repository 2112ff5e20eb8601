/*
 * Making the CA, and signing with it.  An edge's key is copied, never parsed.
 */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "base/pem.h"
#include "base/util.h"
#include "../link.h"
#include "ca.h"

#define CA_DAYS	   (20 * 365)
#define LEAF_DAYS  30
#define EARLY_DAYS 2 /* for guests whose clocks lag */

static BIO *
writer(void)
{
	BIO *bio;

	if ((bio = BIO_new(BIO_s_mem())) == NULL)
		fatalx("out of memory");
	return (bio);
}

static void
take_written(BIO *bio, struct buf *out)
{
	char *data;
	long len = BIO_get_mem_data(bio, &data);

	buf_add(out, data, len);
	BIO_free(bio);
}

static int
add_name(X509 *cert, const char *field, const char *value)
{
	return (X509_NAME_add_entry_by_txt(X509_get_subject_name(cert), field,
	    MBSTRING_UTF8, (const unsigned char *)value, -1, -1, 0));
}

static int
add_extension(X509 *cert, X509 *issuer, int nid, const char *value)
{
	X509_EXTENSION *extension;
	X509V3_CTX ctx = { 0 };
	int ok;

	X509V3_set_ctx(&ctx, issuer, cert, NULL, NULL, 0);
	extension = X509V3_EXT_nconf_nid(NULL, &ctx, nid, value);
	ok = extension != NULL && X509_add_ext(cert, extension, -1);
	X509_EXTENSION_free(extension);
	return (ok);
}

/* What every certificate of ours has.  common_name may be NULL. */
static int
begin_cert(X509 *cert, const char *common_name, int days)
{
	unsigned char serial[16];

	arc4random_buf(serial, sizeof(serial));
	serial[0] = (serial[0] & 0x3f) | 0x40;
	return (cert != NULL && X509_set_version(cert, X509_VERSION_3) &&
	    ASN1_STRING_set(
		X509_get_serialNumber(cert), serial, sizeof(serial)) &&
	    X509_time_adj_ex(X509_getm_notBefore(cert), -EARLY_DAYS, 0, NULL) &&
	    X509_time_adj_ex(X509_getm_notAfter(cert), days, 0, NULL) &&
	    add_name(cert, "O", "spaced") &&
	    (common_name == NULL || add_name(cert, "CN", common_name)));
}

static int
sign_cert(X509 *cert, const X509 *issuer, EVP_PKEY *key)
{
	int hashes_itself = EVP_PKEY_is_a(key, "ED25519") ||
	    EVP_PKEY_is_a(key, "ED448");

	return (X509_set_issuer_name(cert, X509_get_subject_name(issuer)) &&
	    X509_sign(cert, key, hashes_itself ? NULL : EVP_sha256()) > 0);
}

void
ca_make_key(struct buf *pem)
{
	EVP_PKEY *key = EVP_EC_gen("P-256");
	BIO *bio = writer();

	if (key == NULL ||
	    !PEM_write_bio_PrivateKey(bio, key, NULL, NULL, 0, NULL, NULL))
		fatalx("cannot make the CA's key");
	take_written(bio, pem);
	EVP_PKEY_free(key);
}

void
ca_make_cert(const struct ca *ca, struct buf *pem)
{
	X509 *cert = X509_new();
	BIO *bio = writer();
	char name[32];

	/* Two daemons' CAs may meet in one trust store. */
	snprintf(name, sizeof(name), "spaced gateway CA %08x", arc4random());
	if (!begin_cert(cert, name, CA_DAYS) ||
	    !X509_set_pubkey(cert, ca->key) ||
	    !add_extension(cert, cert, NID_basic_constraints,
		"critical,CA:TRUE,pathlen:0") ||
	    !add_extension(
		cert, cert, NID_key_usage, "critical,keyCertSign,cRLSign") ||
	    !add_extension(cert, cert, NID_subject_key_identifier, "hash") ||
	    !sign_cert(cert, cert, ca->key) || !PEM_write_bio_X509(bio, cert))
		fatalx("cannot make the CA's certificate");
	take_written(bio, pem);
	X509_free(cert);
}

const char *
ca_load_key(struct ca *ca, const struct buf *pem)
{
	if ((ca->key = pem_key(pem->data, pem->len)) == NULL)
		return ("its key must be in PEM, with no passphrase");
	if (!EVP_PKEY_can_sign(ca->key))
		return ("its key is not of a kind that can sign");
	return (NULL);
}

const char *
ca_load_cert(struct ca *ca, const struct buf *pem)
{
	STACK_OF(X509) * certs;
	BIO *bio;

	if ((certs = pem_certs(pem->data, pem->len)) == NULL)
		return ("its certificate must be in PEM");

	/* Written anew, since the file may hold the key as well. */
	bio = writer();
	for (int i = 0; i < sk_X509_num(certs); i++)
		PEM_write_bio_X509(bio, sk_X509_value(certs, i));
	take_written(bio, &ca->pem);
	ca->cert = sk_X509_shift(certs);
	pem_certs_free(certs);

	if (X509_check_private_key(ca->cert, ca->key) != 1)
		return ("its certificate is not for its key");
	if (X509_check_ca(ca->cert) != 1)
		return ("its certificate needs CA:TRUE and keyCertSign");
	return (NULL);
}

int
ca_has_expired(const struct ca *ca)
{
	return (X509_cmp_current_time(X509_get0_notAfter(ca->cert)) <= 0);
}

void
ca_clear(struct ca *ca)
{
	EVP_PKEY_free(ca->key);
	X509_free(ca->cert);
	buf_free(&ca->pem);
	*ca = (struct ca){ 0 };
}

static int
set_point(X509 *cert, const unsigned char *point)
{
	unsigned char *copy = OPENSSL_memdup(point, LINK_KEY_SIZE);

	if (copy != NULL &&
	    X509_PUBKEY_set0_param(X509_get_X509_PUBKEY(cert),
		OBJ_nid2obj(NID_X9_62_id_ecPublicKey), V_ASN1_OBJECT,
		OBJ_nid2obj(NID_X9_62_prime256v1), copy, LINK_KEY_SIZE))
		return (1);
	OPENSSL_free(copy);
	return (0);
}

int
ca_sign(const struct ca *ca, const struct host *host,
    const unsigned char *point, struct buf *der)
{
	int named = !host->is_address && strlen(host->name) <= ub_common_name;
	X509 *cert = X509_new();
	char alt_name[HOST_SIZE + 8];
	unsigned char *bytes = NULL;
	int len = -1;

	/* host_parse() lets no comma or other syntax into a name. */
	snprintf(alt_name, sizeof(alt_name), "%s:%s",
	    host->is_address ? "IP" : "DNS", host->name);
	if (begin_cert(cert, named ? host->name : NULL, LEAF_DAYS) &&
	    set_point(cert, point) &&
	    add_extension(cert, ca->cert, NID_subject_alt_name, alt_name) &&
	    add_extension(
		cert, ca->cert, NID_basic_constraints, "critical,CA:FALSE") &&
	    add_extension(
		cert, ca->cert, NID_key_usage, "critical,digitalSignature") &&
	    add_extension(cert, ca->cert, NID_ext_key_usage, "serverAuth") &&
	    add_extension(cert, ca->cert, NID_subject_key_identifier, "hash") &&
	    add_extension(
		cert, ca->cert, NID_authority_key_identifier, "keyid,issuer") &&
	    sign_cert(cert, ca->cert, ca->key) &&
	    (len = i2d_X509(cert, &bytes)) > 0)
		buf_add(der, bytes, len);
	OPENSSL_free(bytes);
	X509_free(cert);
	return (len > 0 ? 0 : -1);
}
