/*
 * Copies within S3.  The server reads their source with the real key, so one is
 * signed only if the sandbox could as well have fetched that source itself.
 */

#include <stdio.h>
#include <string.h>

#include "base/util.h"
#include "../filter/aws.h"
#include "../filter/logpath.h"
#include "grant.h"
#include "inspect.h"
#include "uplink.h"

#define NO_ENDPOINT                                                           \
	"the gateway cannot tell where this store has a copy's source; list " \
	"the store's host name, without a bucket, in the credential's "       \
	"aws.endpoints"

/* A GET of a source, and how it would fare. */
struct reading {
	struct host host;
	char target[1 + sizeof(struct aws_source)];
	struct verdict verdict;
};

/* The end of the flow's host that names the store and no bucket, or NULL. */
static const char *
endpoint_of(const struct flow *f)
{
	const struct strings *listed = &f->verdict.credential->aws.endpoints;
	const char *name = f->host.name;

	if (f->host.is_address || strchr(name, '.') == NULL)
		return (name);
	for (const char *p = name; p != NULL; p = strchr(p, '.')) {
		p += *p == '.';
		for (size_t i = 0; i < listed->n; i++)
			if (strcmp(listed->v[i], p) == 0)
				return (p);
	}
	return (aws_s3_endpoint(name));
}

/* Judge the GET with the bucket in the host's name, or else in the path. */
static int
may_read(const struct flow *f, const struct aws_source *s, const char *endpoint,
    int in_host, struct reading *r)
{
	struct verdict *v = &r->verdict;
	char name[AWS_NAME_SIZE + HOST_SIZE];

	snprintf(name, sizeof(name), "%s%s%s", in_host ? s->bucket : "",
	    in_host ? "." : "", endpoint);
	snprintf(r->target, sizeof(r->target), "%s%s%s", in_host ? "" : "/",
	    in_host ? "" : s->bucket, s->target);
	if (host_parse(&r->host, name, strlen(name)) == -1) {
		r->host = f->host;
		return (verdict_deny(v, "its bucket's name is malformed"));
	}
	if (!policy_request(grant->policy,
		&(struct policy_request){ &r->host, f->place.port, 1, "GET",
		    strlen("GET"), r->target, strlen(r->target) },
		v))
		return (0);
	if (v->credential != f->verdict.credential)
		return (
		    verdict_deny(v, "no rule gives it the same credential"));
	if (v->ask != NULL)
		return (
		    verdict_deny(v, "it needs approval, so fetch it instead"));
	for (size_t i = 0; i < v->nrules; i++)
		if (v->rules[i]->redact != NULL)
			return (verdict_deny(v, "a rule redacts it"));
	return (1);
}

/*
 * AWS serves a bucket in both styles, and its name means the same in every
 * region, so a rule that names it at another endpoint will do.
 */
static int
may_read_elsewhere(const struct flow *f, const struct aws_source *s,
    const char *endpoint, struct reading *r)
{
	size_t len = strlen(s->bucket);
	const char *host;

	if (may_read(f, s, endpoint, endpoint == f->host.name, r))
		return (1);
	for (const struct rule *const *rule = policy_rules(grant->policy);
	     *rule != NULL; rule++)
		if ((host = (*rule)->host) != NULL &&
		    strncmp(host, s->bucket, len) == 0 &&
		    aws_s3_endpoint(host) == host + len + 1 &&
		    may_read(f, s, host + len + 1, 1, r))
			return (1);
	return (0);
}

/* Sets r and returns 1 if there is a source.  Otherwise *why may be set. */
static int
judge_source(const struct flow *f, struct reading *r, const char **why)
{
	struct aws_source s;
	struct reading other;
	const char *endpoint;

	if ((*why = aws_read_source(&s, &f->head)) != NULL ||
	    s.bucket[0] == '\0')
		return (0);
	if ((endpoint = endpoint_of(f)) == NULL) {
		*why = NO_ENDPOINT;
		return (0);
	}
	if (!may_read(f, &s, endpoint, endpoint != f->host.name, r) &&
	    aws_s3_endpoint(endpoint) == endpoint &&
	    may_read_elsewhere(f, &s, endpoint, &other))
		*r = other;
	return (1);
}

const char *
copies_check(const struct flow *f)
{
	static char text[1024];
	char path[LOGPATH_SIZE];
	struct reading r;
	const char *why;

	if (!judge_source(f, &r, &why) || r.verdict.allow)
		return (why);
	logpath(path, scrub, r.target, strlen(r.target));
	snprintf(text, sizeof(text),
	    "a copy needs a GET of its source, and %s%.150s is denied: %s",
	    r.host.name, path, r.verdict.reason);
	return (text);
}

void
copies_record(const struct flow *f)
{
	char path[LOGPATH_SIZE], reason[512];
	struct reading r;
	struct record line;
	const char *why;

	if (!judge_source(f, &r, &why))
		return;
	line = flow_describe(f);
	logpath(path, scrub, r.target, strlen(r.target));
	snprintf(reason, sizeof(reason),
	    "%s; it is the source of a copy to %.200s", r.verdict.reason,
	    line.texts[EGRESS_PATH]);
	line.texts[EGRESS_HOST] = r.host.name;
	line.texts[EGRESS_METHOD] = "GET";
	line.texts[EGRESS_PATH] = path;
	line.texts[EGRESS_REASON] = reason;
	line.target = r.target;
	line.refs = NULL;
	record(&line, &r.verdict);
	if (r.verdict.allow)
		uplink_charge(1);
}
