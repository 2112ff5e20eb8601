/* The store's XML: what is accepted is in order, and fits. */

#include <stdlib.h>
#include <string.h>

#include "../../spaced/courier/listing.h"

int LLVMFuzzerTestOneInput(const uint8_t *, size_t);

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	struct buf xml = { (unsigned char *)data, len };
	struct listing list;
	char code[16];

	if (listing_parse(&list, &xml) == 0)
		for (size_t i = 0; i < list.n; i++)
			if (strlen(list.v[i].key) >= KEY_SIZE_MAX ||
			    (i > 0 &&
				strcmp(list.v[i - 1].key, list.v[i].key) >= 0))
				abort();
	listing_free(&list);
	if (xml_text(&xml, "Code", code, sizeof(code)) == -1 && *code != '\0')
		abort();
	return (0);
}
