/* The URLs of "spacectl policy": what is accepted lies within the text. */

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "core/url.h"

int LLVMFuzzerTestOneInput(const uint8_t *, size_t);

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	char *text = strndup((const char *)data, len);
	struct url url;

	if (text != NULL && url_parse(&url, text) == NULL &&
	    (url.port == 0 || url.host.name[0] == '\0' || url.target < text ||
		url.target + url.target_len > text + strlen(text)))
		abort();
	free(text);
	return (0);
}
