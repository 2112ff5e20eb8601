/*
 * From decisions to rules.  A guest chose the hosts and paths, and would like
 * its owner to paste something wide or inward.  So each text is checked before
 * it is used, and such a rule has a note, or is off.
 */

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/record.h"
#include "base/text.h"
#include "base/util.h"
#include "policy/policy_name.h"
#include "policy/policy_path.h"
#include "policy/suggest.h"
#include "proto/gateway.h"

#define ITEMS_MAX 200000 /* hosts, paths, methods and refs, in all */
#define REFS_MAX  256	 /* in a rule */
#define TEXT_MAX  600
#define CUT	  "..."

#define UNSEEN                                                            \
	DENIED ". No request was seen; run the job again with this, and " \
	       "suggest anew"
#define DENIED	       "DENIED so far: this widens the policy"
#define INWARD_ALLOWED "INTERNAL: this opens an internal address"
#define INWARD_DENIED \
	"INTERNAL: this would open an internal address that was denied"
#define BARE \
	"INTERNAL, perhaps: this would open an address that was never checked"
#define NO_REFS                                                              \
	"No push of a ref was allowed; list in push those that the job may " \
	"move"
#define MORE_REFS "More refs were pushed than push lists here"
#define BY_RULE	  "A rule denied this, or nobody approved it"
#define WIDE	  "WIDE: a path here matches most or all of the host"

/*
 * sites has an object for each rule's keys other than methods and paths.  Its
 * "seen" maps each path to the set of its methods.
 */
struct suggestion {
	json_t *sites;
	json_t *named; /* where a request was seen: HOST, and HOST:PORT */
	size_t items, omitted;
};

struct suggestion *
suggestion_new(void)
{
	struct suggestion *s = xcalloc(1, sizeof(*s));

	s->sites = json_object();
	s->named = json_object();
	return (s);
}

void
suggestion_free(struct suggestion *s)
{
	json_decref(s->sites);
	json_decref(s->named);
	free(s);
}

size_t
suggestion_omitted(const struct suggestion *s)
{
	return (s->omitted);
}

/* Whether it means the same between double quotes, to YAML and to a rule. */
static int
is_plain(const char *text, size_t len)
{
	for (size_t i = 0; i < len; i++)
		if (!isgraph((unsigned char)text[i]) ||
		    strchr("\"\\#?", text[i]) != NULL)
			return (0);
	return (len > 0 && len <= TEXT_MAX);
}

static int
is_method(const char *text)
{
	size_t len = strspn(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-");

	return (len > 0 && len <= 32 && text[len] == '\0' && text[0] != '-');
}

/* The log has * for a token, which suits a rule.  The caller frees it. */
static char *
pattern_of(const char *logged)
{
	size_t len = strcspn(logged, "?"), cut = strlen(CUT);
	int was_cut = len > cut && strcmp(logged + len - cut, CUT) == 0;

	if (logged[0] != '/' || !is_plain(logged, len))
		return (NULL);
	return (xasprintf("%.*s%s", (int)(was_cut ? len - cut : len), logged,
	    was_cut ? "*" : ""));
}

static json_t *
member(struct suggestion *s, json_t *object, const char *key)
{
	if (json_object_get(object, key) == NULL) {
		json_object_set_new(object, key, json_object());
		s->items++;
	}
	return (json_object_get(object, key));
}

/* Takes keys. */
static json_t *
site_for(struct suggestion *s, json_t *keys)
{
	char *name = json_dumps(keys, JSON_COMPACT);
	json_t *site = member(s, s->sites, name);

	json_object_update_new(site, keys);
	free(name);
	return (site);
}

/* Whether another rule is what it lacked, as opposed to better manners. */
static int
wants_a_rule(const json_t *event)
{
	const char *reason = record_text(event, "reason");

	return (record_is(event, "verdict", "allow") ||
	    text_begins(reason, "no rule allows this") ||
	    text_begins(reason, "the sandbox has no egress rules") ||
	    text_begins(reason, "the address is"));
}

static int
was_refused(const json_t *event)
{
	const char *reason = record_text(event, "reason");

	return (text_begins(reason, "a rule denies") ||
	    text_begins(reason, "refused by") ||
	    text_begins(reason, "it needs"));
}

static void
add_lookup(struct suggestion *s, const json_t *event, const struct host *host)
{
	if (!record_is(event, "verdict", "deny") || host->is_address ||
	    strchr(host->name, '.') == NULL ||
	    (!record_is(event, "method", "A") &&
		!record_is(event, "method", "AAAA")))
		return;
	site_for(s,
	    json_pack("{ss s[ss] ss sb}", "host", host->name, "methods", "GET",
		"HEAD", "note", was_refused(event) ? BY_RULE : UNSEEN, "off",
		was_refused(event)));
}

/*
 * A rule for a bare address is its own grant of that network.  The log says
 * whether one is internal only if its flow got as far as having an "address".
 */
static void
note_address(json_t *keys, const json_t *event, const struct host *host)
{
	const char *reason = record_text(event, "reason");
	const char *checked = record_text(event, "address");
	int is_off = !record_is(event, "verdict", "allow") || *checked == '\0';
	const char *note = is_off ? INWARD_DENIED : INWARD_ALLOWED;
	struct address address = host->address;
	char text[ADDRESS_SIZE];

	if (!host->is_address && address_parse(&address, checked) == -1)
		return;
	if (!address_is_special(&address) &&
	    !text_begins(reason, "the address is") &&
	    strstr(reason, "internal address") == NULL) {
		if (!host->is_address || !is_off)
			return;
		note = BARE;
	}
	if (!host->is_address)
		json_object_set_new(keys, "networks",
		    json_pack("[s]", address_format(text, &address)));
	json_object_update_new(
	    keys, json_pack("{ss sb}", "note", note, "off", is_off));
}

/* A ClientHello, or a connection to a web port, might have led to requests. */
static int
hid_requests(const json_t *event, const struct host *host)
{
	int64_t port = record_number(event, "port");

	if (record_is(event, "verdict", "allow"))
		return (0);
	return (record_is(event, "protocol", "tls") ||
	    (record_is(event, "protocol", "tcp") && !host->is_address &&
		*record_text(event, "address") == '\0' &&
		(port == 80 || port == 443 || port == 8000 || port == 8080 ||
		    port == 8443)));
}

static json_t *
keys_of(const json_t *event, const struct host *host, const char *protocol)
{
	const char *credential = record_text(event, "credential");
	json_t *keys = json_pack("{ss}", "host", host->name);
	int64_t port = record_number(event, "port");

	if (port != 443)
		json_object_set_new(
		    keys, "ports", json_pack("[I]", (json_int_t)port));
	if (!record_is(event, "verdict", "allow"))
		json_object_set_new(keys, "note", json_string(DENIED));
	if (hid_requests(event, host))
		json_object_update_new(keys,
		    json_pack("{s[ss] ss}", "methods", "GET", "HEAD", "note",
			UNSEEN));
	else if (!text_begins(protocol, "http"))
		json_object_set_new(keys, "protocol", json_string(protocol));
	if (text_is_name(credential))
		json_object_set_new(
		    keys, "credential", json_string(credential));
	if (text_begins(record_text(event, "reason"), "approved by"))
		json_object_set_new(keys, "action", json_string("ask"));
	if (was_refused(event))
		json_object_update_new(
		    keys, json_pack("{ss sb}", "note", BY_RULE, "off", 1));
	note_address(keys, event, host);
	return (keys);
}

static void
add_refs(struct suggestion *s, json_t *site, const json_t *event)
{
	const json_t *item;
	const char *ref;
	size_t i;

	json_array_foreach(json_object_get(event, "refs"), i, item) {
		ref = record_text(item, "ref");
		if (text_begins(ref, "refs/") && is_plain(ref, strlen(ref)) &&
		    strchr(ref, '*') == NULL)
			member(s, member(s, site, "refs"), ref);
	}
}

/* A key of named, which lasts until the next call. */
static const char *
place_of(const char *host, int64_t port)
{
	static char key[HOST_SIZE + 8];

	snprintf(key, sizeof(key), "%s:%u", host, (uint16_t)port);
	return (key);
}

/* Returns -1 if no rule can be made of it. */
static int
add_flow(struct suggestion *s, const json_t *event, const struct host *host)
{
	const char *protocol = record_text(event, "protocol");
	const char *method = record_text(event, "method");
	int64_t port = record_number(event, "port");
	char *path = NULL;
	json_t *site;

	if (port < 1 || port > UINT16_MAX)
		return (-1);
	if (strcmp(protocol, "http") == 0 || strcmp(protocol, "https") == 0) {
		if (!is_method(method) ||
		    (path = pattern_of(record_text(event, "path"))) == NULL)
			return (-1);
	} else if (strcmp(protocol, "tls") != 0 &&
	    strcmp(protocol, "tcp") != 0 && strcmp(protocol, "postgres") != 0)
		return (-1);
	site = site_for(s, keys_of(event, host, protocol));
	if (path != NULL) {
		json_object_set_new(s->named, host->name, json_true());
		json_object_set_new(
		    s->named, place_of(host->name, port), json_true());
		member(s, member(s, member(s, site, "seen"), path), method);
	}
	add_refs(s, site, event);
	free(path);
	return (0);
}

void
suggestion_add(struct suggestion *s, const json_t *event)
{
	const char *name = record_text(event, "host");
	struct host host;

	if (!record_is(event, "event", "egress") ||
	    record_is(event, "protocol", "ipv6") ||
	    strcmp(name, GATEWAY_WHY) == 0)
		return;
	if (s->items >= ITEMS_MAX ||
	    host_parse(&host, name, strlen(name)) == -1 ||
	    (!wants_a_rule(event) && !was_refused(event)))
		s->omitted++;
	else if (record_is(event, "protocol", "dns"))
		add_lookup(s, event, &host);
	else
		s->omitted += add_flow(s, event, &host) == -1;
}

static json_t *
names_of(json_t *set)
{
	json_t *list = json_array(), *value;
	const char *name;

	json_object_foreach(set, name, value)
		json_array_append_new(list, json_string(name));
	return (list);
}

/* A star in its first segment, after fewer than a few letters. */
static int
is_wide(const json_t *paths)
{
	const json_t *item;
	const char *path;
	size_t i, len;

	json_array_foreach(paths, i, item) {
		path = json_string_value(item);
		len = strcspn(path + 1, "/*");
		if (path[1 + len] == '*' && len < 3)
			return (1);
	}
	return (0);
}

static int
has_push(json_t *paths)
{
	char read[TEXT_MAX + 2];
	const char *path;
	json_t *value;

	json_object_foreach(paths, path, value) {
		read[path_read(read, path, strnlen(path, sizeof(read) - 1),
		    PATH_DECODE | PATH_DECODE_AGAIN)] = '\0';
		if (strcasestr(read, "git-receive-pack") != NULL)
			return (1);
	}
	return (0);
}

static void
add_note(json_t *rule, const char *more)
{
	const char *note = record_text(rule, "note");

	json_object_set_new(rule, "note",
	    json_sprintf("%s%s%s", note, *note != '\0' ? ". " : "", more));
}

/* git probes with an empty push, which may be all that was allowed. */
static void
add_push(json_t *rule, json_t *refs)
{
	json_t *list = refs != NULL ? suggest_refs(refs) : json_array();

	if (refs == NULL)
		add_note(rule, NO_REFS);
	if (json_array_size(list) > REFS_MAX)
		add_note(rule, MORE_REFS);
	while (json_array_size(list) > REFS_MAX)
		json_array_remove(list, json_array_size(list) - 1);
	json_object_set_new(rule, "push", list);
}

static json_t *
rule_for(json_t *site, json_t *methods, json_t *paths)
{
	json_t *rule = json_copy(site), *refs = json_object_get(site, "refs");

	json_object_del(rule, "seen");
	json_object_del(rule, "refs");
	json_object_set_new(rule, "methods", names_of(methods));
	json_object_set_new(rule, "paths", suggest_paths(paths));
	if (has_push(paths))
		add_push(rule, refs);
	if (is_wide(json_object_get(rule, "paths")))
		add_note(rule, WIDE);
	return (rule);
}

/* One rule for the paths that share their methods. */
static void
add_requests(json_t *rules, json_t *site)
{
	json_t *seen = json_object_get(site, "seen"),
	       *by_methods = json_object();
	json_t *methods, *paths;
	const char *path, *key;
	char *name;

	json_object_foreach(seen, path, methods) {
		name = json_dumps(methods, JSON_COMPACT | JSON_SORT_KEYS);
		if (json_object_get(by_methods, name) == NULL)
			json_object_set_new(by_methods, name, json_object());
		json_object_set(
		    json_object_get(by_methods, name), path, methods);
		free(name);
	}
	json_object_foreach(by_methods, key, paths)
		json_array_append_new(rules,
		    rule_for(site,
			json_object_iter_value(json_object_iter(paths)),
			paths));
	json_decref(by_methods);
}

static int
is_outdated(const struct suggestion *s, const json_t *site)
{
	const json_t *port = json_array_get(json_object_get(site, "ports"), 0);
	const char *key = record_text(site, "host");

	if (port != NULL)
		key = place_of(key, json_integer_value(port));
	return (record_is(site, "note", UNSEEN) &&
	    json_object_get(s->named, key) != NULL);
}

json_t *
suggestion_rules(const struct suggestion *s)
{
	json_t *rules = json_array(), *site, *rule;
	const char *key;

	json_object_foreach(s->sites, key, site) {
		if (json_object_get(site, "seen") != NULL)
			add_requests(rules, site);
		else if (!is_outdated(s, site)) {
			json_array_append_new(rules, rule = json_copy(site));
			json_object_del(rule, "refs");
		}
	}
	return (rules);
}
