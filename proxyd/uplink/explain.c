/*
 * Explanations of denials.  What goes back to the guest quotes the guest as it
 * spoke: if that were masked, the guest could test guesses of a secret here.
 */

#include <sys/param.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "policy/policy_explain.h"
#include "../rate.h"
#include "explain.h"
#include "grant.h"
#include "uplink.h"

#define KEPT	   16
#define PATH_SHOWN 160
#define TEXT_SIZE  1024
#define WHY_PORT   80

#define PREAMBLE                                                       \
	"This is a spaced sandbox.  It reaches only what its egress "  \
	"policy allows,\nand other names do not resolve.  That is no " \
	"outage, and only the sandbox's\nowner can change it, from "   \
	"outside.\n\n"

/* The latest, each once, and the oldest first. */
static char *kept[KEPT];

/* A denial costs a guest nothing, and a flood explains no more than a few. */
static struct rate rate = { 64, 16 };

static const char *
text_of(const struct record *r, enum egress_text which)
{
	return (r->texts[which] != NULL ? r->texts[which] : "");
}

static const char *
with_hint(const struct record *r, const struct verdict *verdict)
{
	static char text[TEXT_SIZE];
	const char *name = text_of(r, EGRESS_HOST);
	struct host host;
	struct policy_request request = { &host, r->port };
	char hint[HINT_SIZE] = "";

	if (r->target != NULL) {
		request.method = text_of(r, EGRESS_METHOD);
		request.target = r->target;
		request.target_len = strcspn(r->target, "?");
	} else if (r->sends_nothing)
		request.port = 443;
	if (verdict != NULL && host_parse(&host, name, strlen(name)) == 0)
		policy_hint(hint, grant->policy, &request, verdict);
	snprintf(text, sizeof(text), "%s%s%s", text_of(r, EGRESS_REASON),
	    hint[0] != '\0' ? "; " : "", hint);
	return (text);
}

static const char *
sentence(const struct record *r, const char *why)
{
	static char text[2 * TEXT_SIZE];
	const char *protocol = text_of(r, EGRESS_PROTOCOL);
	const char *host = text_of(r, EGRESS_HOST);
	size_t len = r->target != NULL ? strcspn(r->target, "?") : 0;
	char port[8] = "";

	if (r->port != (strcmp(protocol, "http") == 0 ? 80 : 443))
		snprintf(port, sizeof(port), ":%u", r->port);
	if (r->target != NULL)
		snprintf(text, sizeof(text),
		    "%.32s %s://%s%s%.*s%s is denied: %s",
		    text_of(r, EGRESS_METHOD), protocol, host, port,
		    (int)MIN(len, PATH_SHOWN), r->target,
		    len > PATH_SHOWN ? "..." : "", why);
	else if (r->sends_nothing)
		snprintf(
		    text, sizeof(text), "the name %s is denied: %s", host, why);
	else
		snprintf(text, sizeof(text), "%s to %s port %u is denied: %s",
		    protocol, host, r->port, why);
	return (text);
}

static void
keep(const char *text)
{
	char escaped[TEXT_SIZE];
	size_t gone = 0;

	text_escape(escaped, sizeof(escaped), text, strlen(text), 0);
	for (size_t i = 0; i < KEPT; i++)
		if (kept[i] != NULL && strcmp(kept[i], escaped) == 0)
			gone = i;
	free(kept[gone]);
	memmove(
	    kept + gone, kept + gone + 1, (KEPT - 1 - gone) * sizeof(*kept));
	kept[KEPT - 1] = xstrdup(escaped);
}

/* Kernels and resolvers try these unasked, and no program fails for it. */
static int
is_noise(const struct record *r)
{
	return (*text_of(r, EGRESS_HOST) == '\0' ||
	    (r->sends_nothing &&
		strcmp(text_of(r, EGRESS_METHOD), "PTR") == 0));
}

void
explain_denial(const struct record *r, const struct verdict *verdict)
{
	struct record told = *r;

	if (is_noise(r) || !rate_take(&rate))
		return;
	told.texts[EGRESS_REASON] = with_hint(r, verdict);
	told.refs = NULL;
	keep(sentence(r, told.texts[EGRESS_REASON]));
	if (r->sends_nothing)
		told.texts[EGRESS_METHOD] = NULL;
	if (engine != NULL && peer_queued(engine) < ENGINE_BACKLOG_MAX)
		record_report(UPLINK_DENIED, 0, NULL, &told);
}

const char *
explain_request(const struct flow *f)
{
	struct record r = flow_describe(f);

	r.texts[EGRESS_REASON] = f->verdict.reason;
	return (sentence(&r, with_hint(&r, &f->verdict)));
}

static struct address
own_address(void)
{
	return (
	    address_synthetic(&grant->egress->upstream.dns_pool, GATEWAY_WHY));
}

int
explain_is_name(const struct host *host, struct address *address)
{
	if (strcmp(host->name, GATEWAY_WHY) != 0)
		return (0);
	*address = own_address();
	return (1);
}

int
explain_is_place(const struct address *dialled, uint16_t port)
{
	struct address own = own_address();

	return (port == WHY_PORT && address_equal(dialled, &own));
}

int
explain_serve(struct flow *f)
{
	struct head head = { .status = 200, .reason = "OK" };
	struct record r = { { "http", GATEWAY_WHY }, WHY_PORT,
		.sends_nothing = 1 };
	struct buf fields = { 0 }, body = { 0 };

	if (!explain_is_place(&f->dialled, f->place.port) ||
	    strcasecmp(f->request.head.authority, GATEWAY_WHY) != 0 ||
	    strcmp(f->request.head.method, "GET") != 0 || !f->body_ended ||
	    !record_is_possible())
		return (0);
	record(&r, &(struct verdict){ 1, ANSWERS_ITSELF });
	f->recorded = 1;
	buf_add_text(&body, PREAMBLE);
	buf_add_text(&body,
	    kept[KEPT - 1] != NULL ? "Denied lately, the latest last:\n" :
				     "Nothing has been denied lately.\n");
	for (size_t i = 0; i < KEPT; i++)
		if (kept[i] != NULL) {
			buf_add_text(&body, kept[i]);
			buf_add_text(&body, "\n");
		}
	fields_add_text(&fields, "Content-Type", "text/plain; charset=utf-8");
	fields_add_text(&fields, "Cache-Control", "no-store");
	head.fields = fields_of(&fields);
	head.length = body.len;
	link_send_response(&f->link, &head);
	link_send_data(&f->link, body.data, body.len);
	link_send(&f->link, LINK_END, NULL, 0);
	buf_free(&fields);
	buf_free(&body);
	flow_free(f);
	return (1);
}
