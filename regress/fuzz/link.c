/*
 * What a hostile edge may call a request, and a hostile uplink an event.  Valid
 * fields make one line each, and an event is JSON with no control byte.
 */

#include <stdlib.h>
#include <string.h>

#include <jansson.h>

#include "http/write1.h"
#include "proto/gateway.h"
#include "../../proxyd/link.h"
#include "proto/egress_event.h"

static void
check_request(const struct msg *msg)
{
	struct link_request request;
	struct buf out = { 0 };
	size_t lines = 1;

	if (link_parse_request(msg, &request) == -1 ||
	    !fields_are_valid(&request.head.fields))
		return;
	FIELDS_FOREACH(f, &request.head.fields)
		lines++;
	request.head.flags = 0;
	request.head.length = -1;
	write1_fields(&out, &request.head, 0);
	for (size_t i = 0; i < out.len; i++)
		lines -= out.data[i] == '\n';
	if (lines != 0)
		abort();
	buf_free(&out);
}

static void
check_event(const struct msg *msg)
{
	struct buf out = { 0 };
	json_t *event;

	buf_add(&out, "{", 1);
	if (egress_event_json(&out, msg->data, msg->len) == 0) {
		buf_add(&out, "}", 1);
		event = json_loadb((const char *)out.data, out.len,
		    JSON_REJECT_DUPLICATES, NULL);
		if (event == NULL ||
		    json_object_get(event, "sandbox") != NULL ||
		    memchr(out.data, '\n', out.len) != NULL)
			abort();
		json_decref(event);
	} else if (out.len != 1)
		abort();
	buf_free(&out);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	struct msg msg = { .data = data, .len = len };

	check_request(&msg);
	check_event(&msg);
	return (0);
}
