#ifndef SETUP_H
#define SETUP_H

/* One configuration, with all that was read for it. */

#include "config/config.h"
#include "policy/egress.h"
#include "proto/gateway.h"
#include "../filter/scrub.h"
#include "ca.h"
#include "seal.h"

struct secret {
	struct buf value; /* empty while there is none */
	struct buf client_cert;
	/* The values to mask, oldest first.  The first few may be empty. */
	struct buf recent[SCRUB_KEPT];
	/*
	 * Likewise, the second texts that must be masked: passwords as they
	 * were given, if SASLprep changed them, or AWS's session tokens.
	 */
	struct buf originals[SCRUB_KEPT];
	struct buf original; /* that of value, or empty */
	char key_id[AWS_KEY_ID_MAX + 1];
};

struct setup {
	struct config *config;
	struct secret *secrets; /* one for each of its credentials */
	struct scrub *scrub;	/* finds them all, once it is in force */
	struct ca ca, previous_cas[PREVIOUS_CAS_MAX];
	size_t nprevious_cas, nexpired_cas; /* the latter are not kept */
	struct seal_key seal_keys[SEAL_KEYS];
	int common; /* the sealed file for uplinks, once checked */
	char error[CONFIG_ERROR_SIZE]; /* the first, or empty */

	/* Until it is checked. */
	struct buf attrs, roots;
	int ca_key_fd, ca_cert_fd;
};

/* Failures are kept in error, for setup_check() to report. */
struct setup *setup_new(const void *text, size_t len);
/* Sets *fd to -1 if it keeps that. */
void setup_add_file(
    struct setup *setup, enum keyd_file kind, const char *name, int *fd);
int setup_check(struct setup *setup, enum keyd_check excuse);
void setup_free(struct setup *setup);

/* Take over from old, which may be NULL, with its secrets' recent values. */
void setup_succeed(struct setup *setup, struct setup *old);

/* Replace a secret; with -1, or if fd holds no good one, by none. */
void setup_renew(struct setup *setup, const char *name, int fd);

#endif
