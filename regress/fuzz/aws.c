/*
 * The input is a request in HTTP/1.1 and its body.  What is signed is fit to be
 * sent, with one signature, and no plain call of STS for new keys passes.
 */

#include "http/http1.h"
#include "http/sigv4.h"
#include "../../proxyd/filter/aws.h"
#include "egress_fuzz.h"

#define MINTING "Action=AssumeRole"

static void
sign(const struct aws_request *r, const struct head *head)
{
	struct buf added = { 0 }, target = { 0 };
	char signature[SIGV4_HEX_SIZE];
	struct fields fields;
	int logins = 0;

	aws_strip(head, &added, &target);
	sigv4_sign(&(struct sigv4_key){ "id", "secret", "token" },
	    &(struct sigv4_request){ head->method, "a.b", (char *)target.data,
		r->region, r->service, "UNSIGNED-PAYLOAD" },
	    &added, signature);
	fields = fields_of(&added);
	REQUIRE(
	    fields_are_valid(&fields) && http_is_target((char *)target.data));
	FIELDS_FOREACH(field, &fields)
		logins += strcasecmp(field.name, "Authorization") == 0;
	REQUIRE(logins == 1);
	REQUIRE(aws_error_echoes(added.data, added.len, signature));
	buf_free(&added);
	buf_free(&target);
}

static void
read_source(const struct head *head)
{
	struct aws_source s;

	if (aws_read_source(&s, head) == NULL && s.bucket[0] != '\0')
		REQUIRE(strchr(s.bucket, '/') == NULL &&
		    http_is_target(s.target) &&
		    strstr(s.target, "/../") == NULL);
	aws_s3_endpoint(head->target);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	const struct egress *egress = egress_of(
	    "credentials: {a: {env: A, aws: {services: '*', regions: '*'}}}");
	struct buf in = { 0 }, error = { 0 };
	struct http1 parser = { 0 };
	struct head head = { 0 };
	struct aws_request r;
	const char *why;
	ssize_t used;

	buf_add(&in, data, len);
	if ((used = http1_parse_request(&parser, &in, &head)) > 0 &&
	    head.method != NULL && http_is_target(head.target) &&
	    fields_are_valid(&head.fields)) {
		read_source(&head);
		buf_drop(&in, used);
		if ((why = aws_read(&r, &head)) == NULL && r.is_signed &&
		    (why = aws_mints(
			 &egress->credentials->aws, &r, &head, &in)) == NULL) {
			REQUIRE(strcmp(r.service, "sts") != 0 ||
			    in.len < strlen(MINTING) ||
			    memcmp(in.data, MINTING, strlen(MINTING)) != 0);
			sign(&r, &head);
		}
		if (why != NULL)
			aws_error(&r, &head, "Code", why, &error);
	}
	buf_free(&in);
	buf_free(&error);
	return (0);
}
