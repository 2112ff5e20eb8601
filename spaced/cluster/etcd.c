/* Requests to etcd, each tried at one member after another. */

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/base64.h"
#include "base/record.h"
#include "base/util.h"
#include "etcd.h"
#include "http_client.h"
#include "self.h"

#define FORMAT	 1
#define KEY_SIZE 512
#define TRY_WAIT 3000L /* milliseconds: longer than an election */

#define FORMAT_KEY(full, fmt)                                         \
	do {                                                          \
		int n = snprintf(                                     \
		    full, KEY_SIZE, "/%s/%d/", self.cluster, FORMAT); \
		va_list ap;                                           \
                                                                      \
		va_start(ap, fmt);                                    \
		vsnprintf((full) + n, KEY_SIZE - n, fmt, ap);         \
		va_end(ap);                                           \
	} while (0)

struct call {
	const char *path;
	char *body;
	size_t member, tries;
	etcd_fn *fn;
	void *arg;
};

static json_t *urls;
static size_t preferred;

void
etcd_use(const struct attrs *setup)
{
	json_decref(urls);
	urls = json_array();
	ATTR_FOREACH(a, setup, A_URL)
		json_array_append_new(urls, json_string(a.value));
}

static const char *
url_of(size_t member)
{
	return (json_string_value(
	    json_array_get(urls, member % json_array_size(urls))));
}

static void try_member(struct call *);

static void
on_reply(void *arg, const char *error, long status, const struct buf *body)
{
	struct call *call = arg;
	json_t *reply = NULL;
	char why[512];

	if (error == NULL) {
		reply = json_loadb(
		    (const char *)body->data, body->len, 0, NULL);
		if (*record_text(reply, "message") != '\0')
			error = record_text(reply, "message");
		else if (status != 200 || !json_is_object(reply) ||
		    json_object_get(reply, "error") != NULL)
			error = "its answer is not that of a working etcd";
	}
	if (error != NULL && preferred == call->member)
		preferred++;

	/*
	 * Try one time more than there are members, since the first try may
	 * have met an election.
	 */
	if (error != NULL && call->tries <= json_array_size(urls)) {
		json_decref(reply);
		call->member++;
		try_member(call);
		return;
	}
	if (error != NULL)
		snprintf(why, sizeof(why), "etcd is unavailable (%s: %s)",
		    url_of(call->member), error);
	call->fn(call->arg, error == NULL ? reply : NULL, error ? why : NULL);
	json_decref(reply);
	free(call->body);
	free(call);
}

static void
try_member(struct call *call)
{
	char *url = xasprintf("%s/v3/%s", url_of(call->member), call->path);

	call->tries++;
	http_client_post(url, call->body, TRY_WAIT, on_reply, call);
	free(url);
}

void
etcd_call(const char *path, json_t *request, etcd_fn *fn, void *arg)
{
	struct call *call = xcalloc(1, sizeof(*call));

	*call = (struct call){ path, json_dumps(request, JSON_COMPACT),
		preferred, 0, fn, arg };
	if (call->body == NULL)
		fatalx("cannot write JSON");
	json_decref(request);
	try_member(call);
}

void
etcd_run(json_t *txn, etcd_fn *fn, void *arg)
{
	etcd_call("kv/txn", txn, fn, arg);
}

void
etcd_do(json_t *operations, etcd_fn *fn, void *arg)
{
	etcd_run(etcd_if(NULL, operations, NULL), fn, arg);
}

json_t *
etcd_if(json_t *tests, json_t *then, json_t *otherwise)
{
	return (json_pack("{so* so* so*}", "compare", tests, "success", then,
	    "failure", otherwise));
}

static json_t *
encode(const char *s)
{
	struct buf text = { 0 };
	json_t *value;

	base64_add(&text, s, strlen(s));
	value = json_stringn((const char *)text.data, text.len);
	buf_free(&text);
	return (value);
}

json_t *
etcd_is_at(int64_t revision, const char *key, ...)
{
	char full[KEY_SIZE];

	FORMAT_KEY(full, key);
	return (json_pack("{so ss so}", "key", encode(full), "target", "MOD",
	    "mod_revision", json_sprintf("%lld", (long long)revision)));
}

static json_t *
compare(const char *key, const char *result, const char *value)
{
	return (json_pack("{so ss ss so}", "key", encode(key), "target",
	    "VALUE", "result", result, "value", encode(value)));
}

json_t *
etcd_differs(const char *value, const char *key, ...)
{
	char full[KEY_SIZE];

	FORMAT_KEY(full, key);
	return (compare(full, "NOT_EQUAL", value));
}

json_t *
etcd_equals(const char *value, const char *key, ...)
{
	char full[KEY_SIZE];

	FORMAT_KEY(full, key);
	return (compare(full, "EQUAL", value));
}

static json_t *
range(char *key)
{
	json_t *request = json_pack("{so}", "key", encode(key));
	char *last = key + strlen(key) - 1;

	if (*last == '/') {
		++*last;
		json_object_set_new(request, "range_end", encode(key));
	}
	return (request);
}

json_t *
etcd_get(const char *key, ...)
{
	char full[KEY_SIZE];

	FORMAT_KEY(full, key);
	return (json_pack("{so}", "request_range", range(full)));
}

json_t *
etcd_since(int64_t revision, const char *key, ...)
{
	char full[KEY_SIZE];
	json_t *request;

	FORMAT_KEY(full, key);
	json_object_set_new(request = range(full), "min_mod_revision",
	    json_sprintf("%llu", (unsigned long long)revision + 1));
	return (json_pack("{so}", "request_range", request));
}

json_t *
etcd_count(const char *key, ...)
{
	char full[KEY_SIZE];
	json_t *request;

	FORMAT_KEY(full, key);
	json_object_set(request = range(full), "count_only", json_true());
	return (json_pack("{so}", "request_range", request));
}

json_t *
etcd_delete(const char *key, ...)
{
	char full[KEY_SIZE];

	FORMAT_KEY(full, key);
	return (
	    json_pack("{s{so}}", "request_delete_range", "key", encode(full)));
}

static json_t *
put(const char *key, const char *value)
{
	return (json_pack("{s{so so}}", "request_put", "key", encode(key),
	    "value", encode(value)));
}

json_t *
etcd_put(const char *value, const char *key, ...)
{
	char full[KEY_SIZE];

	FORMAT_KEY(full, key);
	return (put(full, value));
}

json_t *
etcd_put_json(json_t *value, const char *key, ...)
{
	char full[KEY_SIZE], *text;
	json_t *operation;

	if ((text = json_dumps(value, JSON_COMPACT)) == NULL)
		fatalx("cannot write JSON");
	FORMAT_KEY(full, key);
	operation = put(full, text);
	json_decref(value);
	free(text);
	return (operation);
}

json_t *
etcd_leased(json_t *operation, const char *lease)
{
	json_object_set_new(json_object_get(operation, "request_put"), "lease",
	    json_string(lease));
	return (operation);
}

json_t *
etcd_nest(json_t *txn)
{
	return (json_pack("{so}", "request_txn", txn));
}
