#ifndef PROTO_TOKEN_H
#define PROTO_TOKEN_H

/*
 * Between the parent and a process that fetches one token and exits.  The token
 * goes down a pipe, which the parent hands to keyd unread.
 */

#include "ipc/attr.h"

enum token_msg {
	/* From the parent, each with a descriptor to read to its end. */
	TOKEN_SECRET = 1,
	TOKEN_PROXY_SECRET,
	TOKEN_ROOTS, /* PEM; there may be several */
	TOKEN_FETCH, /* last: enum token_key, and the pipe */

	/* One of these answers.  A text is in none of the server's words. */
	TOKEN_WRITTEN = 16, /* uint32_t: its life in seconds, or 0 if unknown */
	TOKEN_OUTAGE,	    /* text: it may work later */
	TOKEN_REFUSED,	    /* text: it needs the administrator */
};

enum token_key {
	TOKEN_URL = ATTR_STRING + 1,
	TOKEN_CLIENT,
	TOKEN_BODY,
	TOKEN_PROXY,	   /* its URL, if the way is through one */
	TOKEN_PROXY_USER,  /* for Basic */
	TOKEN_PROXY_VALUE, /* or else, with SECRET_MARK */
	TOKEN_HOST,	   /* the one to dial: the proxy, or else the URL's */
	TOKEN_ADDRESS,	   /* each of those that upstream.hosts gives it */
	TOKEN_PORT = ATTR_NUMBER + 1,
	TOKEN_LOGIN, /* enum token_login */
};

#endif
