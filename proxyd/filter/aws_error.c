/* AWS's errors: those of a server, which is not trusted, and our own. */

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "http/sigv4.h"
#include "aws.h"

/*
 * These quote the canonical request, with its session token, and S3 does so in
 * hex with spaces too, which the scrubber does not know.
 */
int
aws_error_echoes(const void *text, size_t len, const char *signature)
{
	const char *const signs[] = { signature, SIGV4_ALGORITHM,
		"SignatureDoesNotMatch", "InvalidSignature",
		"IncompleteSignature", "CanonicalRequest", "Canonical String",
		"StringToSign" };

	for (size_t i = 0; len > 0 && i < nitems(signs); i++)
		if (memmem(text, len, signs[i], strlen(signs[i])) != NULL)
			return (1);
	return (0);
}

/* Whether it is of the Query protocol, whose errors are in XML. */
static int
is_query(const struct head *head)
{
	FIELDS_FOREACH(field, &head->fields)
		if (field.kind == FIELD_CONTENT_TYPE)
			return (strstr(field.value, "form-urlencoded") != NULL);
	return (strstr(head->target, "Action=") != NULL);
}

const char *
aws_error(const struct aws_request *r, const struct head *head,
    const char *code, const char *message, struct buf *out)
{
	char *text = xasprintf("spaced gateway: %s", message), *body;
	const char *before = "", *after = "";
	int is_xml = *r->service == '\0' || sigv4_is_s3(r->service);

	for (char *p = text; *p != '\0'; p++)
		if (*p < ' ' || *p > '~' || strchr("\"&<>\\", *p) != NULL)
			*p = '?';
	if (!is_xml && (is_xml = is_query(head))) {
		before = strcmp(r->service, "ec2") == 0 ? "<Response><Errors>" :
							  "<ErrorResponse>";
		after = strcmp(r->service, "ec2") == 0 ?
		    "</Errors></Response>" :
		    "</ErrorResponse>";
	}
	if (is_xml)
		body = xasprintf(
		    "%s<Error><Code>%s</Code><Message>%s</Message></Error>%s\n",
		    before, code, text, after);
	else
		body = xasprintf("{\"__type\":\"%s\",\"code\":\"%s\","
				 "\"message\":\"%s\"}\n",
		    code, code, text);
	buf_add_text(out, body);
	free(body);
	free(text);
	return (is_xml ? "application/xml" : "application/json");
}
