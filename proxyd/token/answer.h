#ifndef ANSWER_H
#define ANSWER_H

/* What a token endpoint's reply comes to. */

#include "proto/token.h"

struct answer {
	enum token_msg outcome;
	struct buf token; /* one printable word */
	uint32_t seconds; /* its life, or 0 if the server does not say */
	char why[256];	  /* unless it is TOKEN_WRITTEN */
	int blames_login; /* another way to log in may yet work */
};

/* now is in seconds since 1970.  The caller frees a->token. */
void answer_read(
    struct answer *a, long status, const struct buf *body, int64_t now);

#endif
