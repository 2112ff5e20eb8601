#ifndef FETCH_H
#define FETCH_H

#include "answer.h"

/* All that the parent has given. */
struct fetch {
	struct attrs settings; /* enum token_key */
	char *secret, *proxy_secret;
	struct buf roots;
};

void fetch_token(const struct fetch *f, struct answer *a);

#endif
