/* The state of this daemon as a whole. */

#include "core/node.h"
#include "core/settings.h"

struct node this_node = { .is_fenced = 1,
	.lease_error = "it has not reached etcd yet" };
struct peers peers;

const struct error *
node_trouble(void)
{
	const char *why = this_node.lease_error;

	if (!this_node.is_clustered || (!this_node.is_fenced && *why == '\0'))
		return (NULL);
	return (error_new(ERROR_UNAVAILABLE,
	    "node %s cannot renew its lease: %s", host.node,
	    *why != '\0' ? why : "etcd does not answer in time"));
}
