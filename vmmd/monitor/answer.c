/* Reading Firecracker's answers.  A VMM that was taken over may lie. */

#include <stdio.h>

#include <jansson.h>

#include "base/record.h"
#include "http/http1.h"
#include "answer.h"

static enum answer
refuse(char text[ANSWER_TEXT_SIZE], const char *why)
{
	snprintf(text, ANSWER_TEXT_SIZE, "%s",
	    why != NULL ? why : "it refuses without a reason");
	return (ANSWER_ERROR);
}

enum answer
answer_parse(const struct buf *in, char text[ANSWER_TEXT_SIZE])
{
	struct http1 parser = { 0 };
	struct head head;
	json_t *body;
	ssize_t n;

	if (in->len > ANSWER_MAX)
		return (refuse(text, "its reply is too long"));
	if (in->len == 0 ||
	    (n = http1_parse_response(&parser, in, "PUT", &head)) == 0)
		return (ANSWER_MORE);
	if (n == -1)
		return (refuse(text, "its reply is not HTTP"));
	if (head.status == 204)
		return (ANSWER_OK);
	if (head.length > (int64_t)(in->len - n))
		return (ANSWER_MORE);
	body = json_loadb((const char *)in->data + n, in->len - n, 0, NULL);
	refuse(text, record_text_or(body, "fault_message", NULL));
	json_decref(body);
	return (ANSWER_ERROR);
}
