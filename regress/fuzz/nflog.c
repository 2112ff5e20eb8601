/* NFLOG's datagrams, and the packets in them. */

#include <stdlib.h>

#include "../../proxyd/edge/nflog.h"

static void
check(const struct link_place *place, int protocol, const char *why)
{
	if (why == NULL || protocol < 0 || protocol > 255 ||
	    (place->port != 0 && protocol != IPPROTO_TCP &&
		protocol != IPPROTO_UDP))
		abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	nflog_parse(data, len, check);
	return (0);
}
