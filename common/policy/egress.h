#ifndef EGRESS_H
#define EGRESS_H

/*
 * The gateway's part of spaced.yaml(5): credentials, groups, upstream and ca.
 * It is config->egress, and it holds no secret.
 */

#include <stddef.h>
#include <stdint.h>

#include "config/config.h"
#include "policy/policy_name.h"

enum credential_kind {
	CREDENTIAL_PLAIN,	/* only its placeholder is replaced */
	CREDENTIAL_HEADER,	/* header, value */
	CREDENTIAL_BASIC,	/* basic_user; header is Authorization */
	CREDENTIAL_CLIENT_CERT, /* client_cert; the secret is its key, in PEM */
	CREDENTIAL_POSTGRES,	/* postgres_user, with a password */
	CREDENTIAL_AWS,		/* aws */
};

#define AWS_KEY_ID_MAX 128

struct aws {
	char *key_id; /* or NULL, if it comes with the secret */
	struct strings services, regions; /* for pattern_matches() */
	struct strings may_mint;	  /* SERVICE:CALL */
	struct strings endpoints;	  /* of stores other than AWS's */
};

/* Whether it may go in a header, and the second also in a signature's scope. */
int aws_is_word(const void *text, size_t len);
int aws_is_key_id(const void *text, size_t len);

#define SECRET_MARK "{secret}"

struct credential {
	char *name;
	int line;
	enum credential_kind kind;

	/* Exactly one of these three is set. */
	char *file;
	char *env;
	struct strings command; /* v[n] is NULL */
	char *user;		/* who runs the command */
	uint64_t ttl;		/* milliseconds; 0 is until a reload */

	char *env_name; /* or NULL */
	char placeholder[PLACEHOLDER_LEN + 1];
	char *header;
	char *value; /* holds SECRET_MARK once */
	char *basic_user;
	char *client_cert;
	char *postgres_user; /* also with CREDENTIAL_CLIENT_CERT */
	struct aws aws;
	/* If not NULL, the secret only gets tokens, which take its place. */
	struct token_source *token;
	int keep_guest;
};

#define JSON_FIELD_MAX	255
#define PATTERN_CONTEXT 256 /* how far behind a pattern may look */

/* Counted, since a response in progress outlives a reload. */
struct redact {
	unsigned int refs;
	struct strings headers;
	struct strings json_fields;
	struct strings patterns;
	struct pcre2_real_code_8 **compiled; /* one for each pattern */
};

enum protocol { PROTOCOL_HTTP, PROTOCOL_TLS, PROTOCOL_TCP, PROTOCOL_POSTGRES };

struct port_range {
	uint16_t first, last;
};

struct rule {
	char *name; /* for the audit log: its own, or GROUP:N counting from 1 */
	int line;
	int deny;
	int asks; /* it allows once someone has approved */
	/* Its ask or push does, as it names none.  It allows only on 443. */
	int binds_on_any_port;
	char *host; /* for host_matches(), or NULL for bare addresses */
	struct networks networks;
	struct port_range *ports;
	size_t nports;
	enum protocol protocol;
	struct strings methods; /* none means all */
	struct strings paths;	/* likewise */
	const struct credential *credential;
	struct redact *redact; /* or NULL */
	int proxy_resolves;
	int is_safe;	 /* what it allows changes nothing outside */
	int limits_push; /* it has a push, which may be an empty list */
	struct strings push, push_options;
};

enum token_login {
	TOKEN_LOGIN_AUTO, /* Basic, and then the form if that is refused */
	TOKEN_LOGIN_BASIC,
	TOKEN_LOGIN_FORM,
	TOKEN_LOGIN_GITHUB, /* a JWT, which the secret signs */
};

/* A credential's oauth or github_app. */
struct token_source {
	char *url;
	struct host host; /* the URL's */
	char *client;	  /* its id, or the app's */
	enum token_login login;
	char *body;	    /* a form, or JSON for GitHub; with no secret */
	struct rule denial; /* keeps the credential's guests from the URL */
};

/* Whether a token from one is as good as from the other.  Either may be NULL.
 */
int token_sources_agree(
    const struct token_source *a, const struct token_source *b);

struct egress_group {
	char *name;
	struct rule *rules;
	size_t nrules;
};

/* A name with several addresses has several of these. */
struct fixed_host {
	char *name;
	struct address address;
};

struct parent_proxy {
	struct host host;
	uint16_t port;
	int tls;			     /* its URL is https */
	const struct credential *credential; /* BASIC, HEADER or NULL */
	struct strings except;		     /* for host_matches() */
	struct networks except_networks;
};

#define PREVIOUS_CAS_MAX 8

struct ca_files {
	char *cert, *key;
};

struct egress {
	struct credential *credentials;
	size_t ncredentials;
	struct egress_group *groups;
	size_t ngroups;
	struct {
		char *ca_file; /* or NULL */
		struct fixed_host *hosts;
		size_t nhosts;
		struct parent_proxy *proxy; /* or NULL */
		struct networks internal_networks;
		struct network dns_pool;
		uint64_t idle_timeout;	   /* milliseconds */
		uint64_t approval_timeout; /* likewise */
		uint32_t request_rate;	   /* a second, for each sandbox */
	} upstream;
	struct ca_files ca; /* both NULL: the daemon keeps its own */
	struct ca_files previous_cas[PREVIOUS_CAS_MAX];
	size_t nprevious_cas;
};

const struct egress_group *egress_group(
    const struct egress *egress, const char *name);
const struct credential *egress_credential(
    const struct egress *egress, const char *name);
const char *protocol_name(enum protocol protocol);

struct redact *redact_hold(struct redact *redact);
void redact_release(struct redact *redact);

#endif
