/* resolv.conf and hosts: no address is given twice. */

#include <stdlib.h>

#include "../../proxyd/uplink/hostfiles.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	struct addresses list = { 0 };

	hostfiles_nameservers((const char *)data, len, &list);
	hostfiles_lookup((const char *)data, len, "db", &list);
	for (size_t i = 0; i < list.n; i++)
		for (size_t j = 0; j < i; j++)
			if (address_equal(&list.v[i], &list.v[j]))
				abort();
	return (0);
}
