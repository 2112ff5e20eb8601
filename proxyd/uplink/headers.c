/*
 * A client's own headers.  Their values are secrets, but the client chose them.
 * So they are masked only in their own host's replies, and never in the audit
 * log, where a client could otherwise blank any text that it liked.
 */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/util.h"
#include "policy/narrowing.h"
#include "proto/gateway.h"
#include "grant.h"
#include "headers.h"

#define FORMER_SITES_MAX 32

struct site {
	LIST_ENTRY(site) entry;
	struct host host;
	struct buf fields;
	size_t count;
	int is_lost;
	struct scrub
	    *scrub; /* with earlier values too, which a server may hold */
};

static LIST_HEAD(, site) sites = LIST_HEAD_INITIALIZER(sites);

static struct site *
site_find(const struct host *host)
{
	struct site *site;

	LIST_FOREACH(site, &sites, entry)
		if (strcmp(site->host.name, host->name) == 0)
			break;
	return (site);
}

static void
site_clear(struct site *site)
{
	buf_wipe(&site->fields);
	site->count = site->is_lost = 0;
}

/* A server may echo the token of "Bearer TOKEN" by itself. */
static void
site_mask(struct site *site, const char *value)
{
	const char *token = strrchr(value, ' ');
	char slot[32];

	snprintf(slot, sizeof(slot), "value %zu", site->count);
	if (strlen(value) >= SECRET_MIN)
		scrub_add(site->scrub, slot, value, strlen(value));
	snprintf(slot, sizeof(slot), "token %zu", site->count);
	if (token != NULL && strlen(++token) >= SECRET_MIN)
		scrub_add(site->scrub, slot, token, strlen(token));
}

/* room is for all the values, so that growing leaves no copy behind. */
static void
take(const char *header, const char *value, size_t room)
{
	struct site *site;
	struct host host;

	if (!narrowing_is_header(header))
		return;
	host_parse(&host, header, strcspn(header, " "));
	if ((site = site_find(&host)) == NULL) {
		site = xcalloc(1, sizeof(*site));
		site->host = host;
		site->scrub = scrub_new_over(scrub);
		LIST_INSERT_HEAD(&sites, site, entry);
	}
	if (site->count++ == 0)
		buf_reserve(&site->fields, room);
	if (value == NULL || !narrowing_is_value(value)) {
		site->is_lost = 1;
		return;
	}
	fields_add_text(
	    &site->fields, narrowing_header_for(header, &host), value);
	site_mask(site, value);
}

/* Keep a few that no longer have headers, for their values' sake. */
static void
collect(void)
{
	struct site *site, *next;
	const struct flow *f;
	size_t kept = 0;

	LIST_FOREACH_SAFE(site, &sites, entry, next) {
		TAILQ_FOREACH(f, &flows, entry)
			if (strcmp(f->host.name, site->host.name) == 0)
				break;
		if (site->count > 0 || f != NULL || kept++ < FORMER_SITES_MAX)
			continue;
		LIST_REMOVE(site, entry);
		scrub_free(site->scrub);
		free(site);
	}
}

void
headers_load(const struct attrs *narrowing, const struct attrs *values)
{
	size_t room = values->len +
	    attrs_count(narrowing, A_HEADER) * (HEADER_NAME_MAX + 2);
	struct attr value = { 0 };
	struct site *site;
	int more = 1;

	LIST_FOREACH(site, &sites, entry)
		site_clear(site);
	ATTR_FOREACH(a, narrowing, A_HEADER) {
		more = more && attrs_next(values, A_SECRET, &value);
		take(a.value, more ? value.value : NULL, room);
	}
	collect();
}

/* Like a credential, they go only over TLS that has verified. */
static const struct site *
site_of(const struct flow *f)
{
	return (
	    f->kind == FLOW_HTTP && f->place.tls ? site_find(&f->host) : NULL);
}

int
headers_are_lost(const struct flow *f)
{
	const struct site *site = site_of(f);

	return (site != NULL && site->is_lost);
}

static int
has_field(const struct buf *list, const char *name)
{
	struct fields fields = fields_of(list);

	FIELDS_FOREACH(field, &fields)
		if (strcasecmp(field.name, name) == 0)
			return (1);
	return (0);
}

static int
is_credentials(const struct flow *f, const char *name)
{
	const struct credential *c = f->verdict.credential;

	if (c != NULL && c->kind == CREDENTIAL_AWS)
		return (strcasecmp(name, "Authorization") == 0 ||
		    strncasecmp(name, "x-amz-", strlen("x-amz-")) == 0);
	return (
	    c != NULL && c->header != NULL && strcasecmp(c->header, name) == 0);
}

int
headers_replace(const struct flow *f, const char *name)
{
	const struct site *site = site_of(f);

	return (site != NULL && has_field(&site->fields, name) &&
	    !is_credentials(f, name));
}

void
headers_add(struct flow *f)
{
	const struct site *site = site_of(f);
	struct fields fields;

	if (site == NULL)
		return;
	fields = fields_of(&site->fields);
	FIELDS_FOREACH(field, &fields)
		if (!has_field(&f->fields, field.name) &&
		    !is_credentials(f, field.name))
			fields_add_field(&f->fields, &field);
}

const struct scrub *
headers_scrub(const struct flow *f)
{
	const struct site *site = site_find(&f->host);

	return (site != NULL ? site->scrub : scrub);
}
