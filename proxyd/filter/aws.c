/*
 * The signature on a guest's request.  It was made with a placeholder and
 * proves nothing, so it is read only for its region and service.
 */

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/util.h"
#include "http/query.h"
#include "http/sigv4.h"
#include "aws.h"

#define ONLY_V4                                                           \
	"the gateway signs only with Signature Version 4; in boto3, set " \
	"signature_version to s3v4"
#define NO_V4A                                                      \
	"the gateway cannot sign with SigV4a; use the endpoint of " \
	"one region"

static int
begins(const char *text, const char *prefix)
{
	return (strncasecmp(text, prefix, strlen(prefix)) == 0);
}

static int
copy_name(char name[AWS_NAME_SIZE], const char **text)
{
	size_t len = strspn(*text, "abcdefghijklmnopqrstuvwxyz0123456789-._");

	if (len == 0 || len >= AWS_NAME_SIZE || (*text)[len] != '/')
		return (-1);
	*(char *)mempcpy(name, *text, len) = '\0';
	*text += len + 1;
	return (0);
}

/* KEY/DAY/REGION/SERVICE/aws4_request */
static const char *
read_scope(struct aws_request *r, const char *text)
{
	char day[AWS_NAME_SIZE];

	if (text != NULL && (text = strchr(text, '/')) != NULL)
		text++;
	if (text == NULL || copy_name(day, &text) == -1 ||
	    copy_name(r->region, &text) == -1 ||
	    copy_name(r->service, &text) == -1 || !begins(text, "aws4_request"))
		return ("the signature names no region and service");
	r->is_signed = 1;
	return (NULL);
}

static const char *
query_of(const struct head *head)
{
	const char *mark = strchr(head->target, '?');

	return (mark != NULL ? mark + 1 : "");
}

static int
pair_is(const struct query_pair *pair, const char *name)
{
	return (pair->name_len == strlen(name) && begins(pair->name, name));
}

/* A URL that another key signed, such as one that AWS gave out, is not ours. */
static const char *
read_presigned(struct aws_request *r, const char *query)
{
	struct query_pair pair = { 0 };
	struct buf value = { 0 };
	size_t len = strlen(query);
	const char *why = NULL;

	while (why == NULL && query_next(query, len, "&", &pair)) {
		if (!begins(pair.value, PLACEHOLDER_PREFIX))
			continue;
		if (pair_is(&pair, "AWSAccessKeyId"))
			why = ONLY_V4;
		else if (pair_is(&pair, "X-Amz-Credential")) {
			query_decode(&value, pair.value, pair.value_len);
			buf_add(&value, "", 1);
			why = strstr(query, "=AWS4-ECDSA") != NULL ?
			    NO_V4A :
			    read_scope(r, (const char *)value.data);
			buf_free(&value);
		}
	}
	return (why);
}

/* Signed chunks and events each carry a signature that depends on ours. */
static const char *
check_payload(const char *payload)
{
	size_t digits = strspn(payload, "0123456789abcdefABCDEF");

	if ((digits == SIGV4_HEX_SIZE - 1 && payload[digits] == '\0') ||
	    strcmp(payload, "UNSIGNED-PAYLOAD") == 0 ||
	    strcmp(payload, "STREAMING-UNSIGNED-PAYLOAD-TRAILER") == 0)
		return (NULL);
	if (begins(payload, "STREAMING-"))
		return ("the gateway cannot sign a body chunk by chunk, nor a "
			"stream of events; turn payload signing or chunked "
			"encoding off in the client");
	return (AWS_PAYLOAD " is malformed");
}

const char *
aws_read(struct aws_request *r, const struct head *head)
{
	const char *login = NULL, *type = "", *why;

	*r = (struct aws_request){ 0 };
	FIELDS_FOREACH(field, &head->fields) {
		if (strcasecmp(field.name, "Authorization") == 0)
			login = field.value;
		else if (strcasecmp(field.name, AWS_PAYLOAD) == 0)
			r->payload = field.value;
		else if (field.kind == FIELD_CONTENT_TYPE)
			type = field.value;
	}
	if (login != NULL && begins(login, SIGV4_ALGORITHM " "))
		why = read_scope(r, strstr(login, "Credential="));
	else if (login != NULL && begins(login, "AWS"))
		why = begins(login, "AWS4-ECDSA") ? NO_V4A : ONLY_V4;
	else
		why = read_presigned(r, query_of(head));
	if (why != NULL)
		return (why);

	if (!r->is_signed && login == NULL &&
	    begins(type, "multipart/form-data"))
		return (
		    "the gateway cannot sign the policy of a form's upload; "
		    "use PUT");
	if (r->is_signed && begins(type, "application/vnd.amazon.eventstream"))
		return (check_payload("STREAMING-"));
	return (r->is_signed && r->payload != NULL ? check_payload(r->payload) :
						     NULL);
}

static int
is_of_signature(const char *name, size_t len)
{
	static const char *const names[] = { "Authorization", "X-Amz-Algorithm",
		"X-Amz-Credential", "X-Amz-Date", "X-Amz-Expires",
		"X-Amz-Security-Token", "X-Amz-Signature",
		"X-Amz-SignedHeaders", AWS_PAYLOAD };

	for (size_t i = 0; i < nitems(names); i++)
		if (len == strlen(names[i]) && begins(name, names[i]))
			return (1);
	return (0);
}

/*
 * A presigned URL is sent with a header in place of its signature, so that no
 * redirect can hand the guest a URL that works without the gateway.
 */
void
aws_strip(const struct head *head, struct buf *fields, struct buf *target)
{
	const char *query = query_of(head), *separator = "?";
	struct query_pair pair = { 0 };
	size_t len = strlen(query);

	FIELDS_FOREACH(field, &head->fields)
		if (!is_of_signature(field.name, field.name_len) &&
		    field.kind != FIELD_ACCEPT_ENCODING)
			fields_add_field(fields, &field);
	/* An error must be searched before the guest gets any of it. */
	fields_add_text(fields, "Accept-Encoding", "identity");

	buf_add(target, head->target, strcspn(head->target, "?"));
	while (query_next(query, len, "&", &pair)) {
		if (is_of_signature(pair.name, pair.name_len))
			continue;
		buf_add(target, separator, 1);
		buf_add(
		    target, pair.name, pair.value + pair.value_len - pair.name);
		separator = "&";
	}
	buf_add(target, "", 1);
}
