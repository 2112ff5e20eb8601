#ifndef KEYS_H
#define KEYS_H

/*
 * The channel between keyd and an uplink.  keyd sends nothing until it is
 * asked, so a sandbox that uses no network costs nothing.
 */

#include "ipc/attr.h"

enum keys_msg {
	/*
	 * From uplink.  WANT asks for a GRANT, and for another at each change
	 * if that one says CLAIMED.
	 */
	KEYS_WANT = 1,
	KEYS_APPLIED, /* with a GRANT's id; keyd sends no other before this */
	KEYS_CERTIFY, /* as LINK_CERTIFY */

	/* From keyd. */
	KEYS_GRANT = 16, /* enum grant_key, and a sealed file of common_key */
	KEYS_LEAF,	 /* with a CERTIFY's id: DER, or nothing if refused */
};

enum grant_key {
	GRANT_ADDRESSES = ATTR_BYTES + 1, /* as KEYD_ADDRESSES */
	GRANT_SECRET,			  /* of the CREDENTIAL before it */
	GRANT_CLIENT_CERT,		  /* likewise, in PEM */
	GRANT_RECENT,	/* each of its recent values, oldest first, to mask */
	GRANT_ORIGINAL, /* likewise, before SASLprep; or session tokens */
	GRANT_SESSION_TOKEN, /* AWS's, of the CREDENTIAL before it */
	GRANT_NARROWING = ATTR_BYTES + 32, /* a list, as in narrowing.h */
	GRANT_VALUES, /* its A_SECRETs; absent if they cannot be unsealed */
	GRANT_GROUP = ATTR_STRING + 1,
	GRANT_CREDENTIAL,
	GRANT_KEY_ID, /* AWS's, of the CREDENTIAL before it */
	GRANT_CLAIMED = ATTR_NUMBER + 1,
};

/* What is the same for every uplink, and no secret. */
enum common_key {
	COMMON_CONFIG = ATTR_BYTES + 1,
	COMMON_RESOLV_CONF,
	COMMON_HOSTS,
	/*
	 * A list of these: 32 bits of X509_NAME_hash() of a subject, and DER.
	 */
	COMMON_ROOTS,
	COMMON_ROOT,
};

#endif
