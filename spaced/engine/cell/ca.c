/* The certificates of the gateway's CAs.  keyd is trusted, and keeps the keys.
 */

#include <xxhash.h>

#include "base/util.h"
#include "policy/egress.h"
#include "cell/ca.h"

struct list {
	struct gateway_ca v[PREVIOUS_CAS_MAX];
	size_t n;
};

struct gateway_ca gateway_ca;
static struct list previous, announced;

const struct gateway_ca *
ca_for(uint64_t hash)
{
	for (size_t i = 0; hash != gateway_ca.hash && i < previous.n; i++)
		if (previous.v[i].hash == hash)
			return (&previous.v[i]);
	return (&gateway_ca);
}

static void
take(struct gateway_ca *ca, const struct msg *msg)
{
	buf_free(&ca->pem);
	buf_add(&ca->pem, msg->data, msg->len);
	ca->hash = XXH3_64bits(msg->data, msg->len);
}

int
ca_add_previous(void *arg UNUSED, struct msg *msg)
{
	if (announced.n == nitems(announced.v))
		return (-1);
	take(&announced.v[announced.n++], msg);
	return (0);
}

void
ca_commit(const struct msg *msg)
{
	for (size_t i = 0; i < previous.n; i++)
		buf_free(&previous.v[i].pem);
	previous = announced;
	announced = (struct list){ 0 };
	take(&gateway_ca, msg);
}
