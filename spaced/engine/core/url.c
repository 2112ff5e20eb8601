/* Parsing a client's URL.  The path is left for the egress policy to check. */

#include <string.h>
#include <strings.h>

#include "base/util.h"
#include "core/url.h"

static const struct scheme {
	const char *name;
	uint16_t port;
	int tls;
} schemes[] = {
	{ "https", 443, 1 },
	{ "http", 80, 0 },
	{ "wss", 443, 1 },
	{ "ws", 80, 0 },
	{ "tls", 443, 1 },
	{ "tcp", 0, 0 },
	{ "postgres", 5432, 1 },
	{ "postgresql", 5432, 1 },
};

const char *
url_parse(struct url *url, const char *text)
{
	const struct scheme *s = schemes;
	size_t len = strcspn(text, ":/?#");
	const char *at;

	if (strncmp(text + len, "://", 3) == 0) {
		while (strlen(s->name) != len ||
		    strncasecmp(s->name, text, len) != 0)
			if (++s == schemes + nitems(schemes))
				return ("its scheme is not http, https, ws, "
					"wss, tls, tcp or postgres");
		text += len + 3;
	}
	*url = (struct url){ .port = s->port, s->tls };
	len = strcspn(text, "/?#");
	url->target = text + len;
	url->target_len = strcspn(url->target, "#");
	if ((at = memrchr(text, '@', len)) != NULL)
		text = at + 1;
	if (host_parse_authority(
		&url->host, &url->port, text, url->target - text) == -1)
		return ("it has no valid host and port");
	return (url->port == 0 ? "it needs a port" : NULL);
}
