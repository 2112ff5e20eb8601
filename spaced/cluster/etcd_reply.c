/* Reading etcd's replies.  A part that is malformed reads as empty. */

#include <bsd/string.h>

#include "base/base64.h"
#include "base/record.h"
#include "base/units.h"
#include "etcd_reply.h"

int64_t
etcd_reply_number(const json_t *object, const char *key)
{
	uint64_t n;

	if (units_parse_number(record_text(object, key), 0, INT64_MAX, &n) ==
	    -1)
		return (0);
	return (n);
}

int
etcd_reply_succeeded(const json_t *reply)
{
	return (record_flag(reply, "succeeded"));
}

int64_t
etcd_reply_revision(const json_t *reply)
{
	return (
	    etcd_reply_number(json_object_get(reply, "header"), "revision"));
}

static const json_t *
response(const json_t *reply, size_t operation, const char *kind)
{
	return (json_object_get(
	    json_array_get(json_object_get(reply, "responses"), operation),
	    kind));
}

int64_t
etcd_reply_count(const json_t *reply, size_t operation)
{
	return (etcd_reply_number(
	    response(reply, operation, "response_range"), "count"));
}

const json_t *
etcd_reply_nested(const json_t *reply, size_t operation)
{
	return (response(reply, operation, "response_txn"));
}

static const char *
decode(struct buf *out, const json_t *pair, const char *key)
{
	buf_free(out);
	base64_decode(
	    out, record_text(pair, key), strlen(record_text(pair, key)));
	buf_add(out, "", 1);
	return ((const char *)out->data);
}

int
etcd_reply_kv(
    const json_t *reply, size_t operation, size_t index, struct etcd_kv *kv)
{
	const json_t *pair = json_array_get(
	    json_object_get(
		response(reply, operation, "response_range"), "kvs"),
	    index);
	struct buf bytes = { 0 };
	const char *s;

	memset(kv, 0, sizeof(*kv));
	if (pair == NULL)
		return (0);
	if ((s = strrchr(decode(&bytes, pair, "key"), '/')) != NULL &&
	    text_is_name(s + 1))
		strlcpy(kv->name, s + 1, sizeof(kv->name));
	if (*(s = decode(&bytes, pair, "value")) == '{')
		kv->object = json_loads(s, 0, NULL);
	else if (text_is_name(s))
		strlcpy(kv->text, s, sizeof(kv->text));
	kv->revision = etcd_reply_number(pair, "mod_revision");
	kv->created = etcd_reply_number(pair, "create_revision");
	strlcpy(kv->lease, record_text(pair, "lease"), sizeof(kv->lease));
	buf_free(&bytes);
	return (1);
}
