/* etcd's replies: names are names, and numbers are not negative. */

#include <stdint.h>
#include <stdlib.h>

#include "../../spaced/cluster/etcd_reply.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

static void
check(const json_t *reply)
{
	struct etcd_kv f;

	etcd_reply_succeeded(reply);
	if (etcd_reply_revision(reply) < 0 || etcd_reply_count(reply, 0) < 0)
		abort();
	for (size_t i = 0; etcd_reply_kv(reply, 0, i, &f); i++) {
		if ((f.name[0] != '\0' && !text_is_name(f.name)) ||
		    (f.text[0] != '\0' && !text_is_name(f.text)) ||
		    (f.object != NULL && !json_is_object(f.object)) ||
		    f.revision < 0 || f.created < 0)
			abort();
		json_decref(f.object);
	}
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	json_t *reply = json_loadb((const char *)data, len, 0, NULL);

	check(reply);
	check(etcd_reply_nested(reply, 1));
	json_decref(reply);
	return (0);
}
