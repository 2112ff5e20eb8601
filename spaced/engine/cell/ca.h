#ifndef ENGINE_CA_H
#define ENGINE_CA_H

/*
 * The gateway's CAs, each known by the hash of its certificate.  A program
 * reads its roots once, so a guest keeps the CA that its memory has for as long
 * as the config lists that.
 */

#include "ipc/msg.h"

#define CA_MAX (64 << 10)

struct gateway_ca {
	uint64_t hash;
	struct buf pem;
};

/* The present one, which a guest gets when it boots. */
extern struct gateway_ca gateway_ca;

/* What a guest that has this one, or 0, is to trust. */
const struct gateway_ca *ca_for(uint64_t hash);

/* From keyd: each previous CA, and then the present one. */
int ca_add_previous(void *arg, struct msg *msg);
void ca_commit(const struct msg *msg);

#endif
