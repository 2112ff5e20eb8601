#ifndef POLICY_H
#define POLICY_H

/*
 * What a sandbox's groups allow.  No judgement allocates or does I/O.  Each
 * fills in a verdict and returns verdict->allow.
 */

#include "ipc/attr.h"
#include "policy/egress.h"

#define VERDICT_RULES_MAX 32

struct policy;

/* It points into the config, and is good for as long as that is. */
struct verdict {
	int allow;
	const char *reason;	 /* constant text, never NULL */
	const struct rule *rule; /* the one that decided, or NULL */
	const struct rule *ask;	 /* by which it needs approval, or NULL */
	enum protocol protocol;
	const struct credential *credential; /* to use, or NULL */
	int proxy_resolves;   /* give the parent proxy the name, unchecked */
	int is_opened_tunnel; /* its rules are those of a TLS tunnel */
	int guarded;   /* the reply may well hold a secret, or is redacted */
	int is_spared; /* the narrowing allows the host, at any address */
	int is_safe;   /* by a rule's word, it changes nothing outside */
	int writes;    /* it may change something outside */
	int is_fetch; /* it does not, provided that it is the git fetch it seems
		       */
	int is_by_default; /* it is denied for want of a rule */
	int limits_push;   /* a rule for this host and port has a push */

	/* The rules whose redactions and networks apply. */
	const struct rule *rules[VERDICT_RULES_MAX];
	size_t nrules;
};

struct policy_request {
	const struct host *host;
	uint16_t port;
	int tls; /* the origin will be reached over verified TLS */
	const char *method;
	size_t method_len;
	const char *target; /* the path and query as sent, or "*" */
	size_t target_len;
};

/*
 * If the config lacks one of the groups, nothing is allowed: that one may have
 * restricted the rest.  egress must outlive it.
 */
struct policy *policy_new(
    const struct egress *egress, char *const groups[], size_t ngroups);
void policy_free(struct policy *policy);

/* Take away from it, as narrowing.h says.  The list is copied. */
void policy_narrow(struct policy *policy, const struct attrs *list);

/*
 * Whether the sandbox's uplink needs this secret, if only for a parent proxy.
 */
int policy_uses(const struct policy *policy, const struct credential *c);

/* A query of any type.  If it is allowed, *answer is the name's address. */
int policy_dns(const struct policy *policy, const struct host *host,
    struct address *answer, struct verdict *verdict);

/*
 * A new connection from the guest, before any byte of it.  If it is allowed
 * with PROTOCOL_TCP or PROTOCOL_POSTGRES, dial *host.  With PROTOCOL_HTTP, read
 * SNI or Host and ask policy_connect(); *host is then the address dialled.
 */
int policy_accept(const struct policy *policy, const struct address *dialled,
    uint16_t port, struct host *host, struct verdict *verdict);

/* Given a denial by policy_accept(), say why for the name that was meant. */
void policy_reword(const struct policy *policy, const struct host *host,
    uint16_t port, struct verdict *verdict);

/*
 * A connection to a host: verdict->protocol says how to carry it.  dialled is
 * the address that the guest connected to, which must agree with host, or NULL.
 * With PROTOCOL_HTTP, every request is still to be judged.
 */
int policy_connect(const struct policy *policy, const struct host *host,
    uint16_t port, const struct address *dialled, struct verdict *verdict);

/*
 * One request.  It gives a credential only with request->tls.  For a host that
 * is not inspected, the verdict is that of policy_connect().  A _method in its
 * query must fare as its own method does.
 */
int policy_request(const struct policy *policy,
    const struct policy_request *request, struct verdict *verdict);

/*
 * Whether two verdicts that allow treat a request just the same.  An approver
 * is asked about only one of them, so neither may need approval.
 */
int verdicts_are_alike(const struct verdict *a, const struct verdict *b);

/*
 * Given a verdict that allows, whether this address may serve it; if not, the
 * verdict becomes a denial.  Ask before dialling, and before reusing a
 * connection.  own holds the host's own addresses, and may be NULL.
 */
int policy_address(const struct policy *policy, const struct address *address,
    uint16_t port, const struct networks *own, struct verdict *verdict);

/*
 * Given a verdict that allows: more than its method and path shows that it may
 * change something outside.  Then a narrowing may deny it after all.
 */
int policy_write(const struct policy *policy, struct verdict *verdict);

/* In the config's order, and ending with NULL. */
const struct rule *const *policy_rules(const struct policy *policy);

/* Step *at, at first 0, through the host's rules that have a push. */
const struct rule *policy_next_push_rule(const struct policy *policy,
    const struct host *host, uint16_t port, size_t *at);

/* The parent proxy by which to reach host, or NULL to dial it. */
const struct parent_proxy *policy_proxy(
    const struct policy *policy, const struct host *host);

#endif
