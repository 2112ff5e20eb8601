#ifndef URL_H
#define URL_H

/* URLs as "spacectl policy" takes them. */

#include "policy/policy_name.h"

struct url {
	struct host host;
	uint16_t port;
	int tls;
	const char *target; /* within the text; may lack its leading slash */
	size_t target_len;
};

/* The default scheme is https.  Returns NULL, or what is wrong with the URL. */
const char *url_parse(struct url *url, const char *text);

#endif
