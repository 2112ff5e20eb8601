/* Another node's bytes: what passes is whole, and is never a reload. */

#include <stdlib.h>
#include <string.h>

#include "ipc/attr.h"
#include "proto/ctl.h"
#include "proto/ctl_error.h"
#include "../../spaced/cluster/frame.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

/* It must fit the engine's table of handlers. */
static void
check_error(const struct msg *msg)
{
	const struct peer_handler row = { CTL_ERROR, BODY_ERROR };
	char *text = ctl_error_text(msg);

	if (msg->len < row.min || msg->len > row.max ||
	    strlen(text) > PEER_TEXT_MAX)
		abort();
	free(text);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	struct buf in = { (unsigned char *)data, len }, again = { 0 };
	enum error_code code;
	struct attrs list;
	struct msg msg;
	ssize_t n;

	for (; (n = frame_peek(&in, CTL_REQUEST_MAX, &msg)) > 0;
	     in.data += n, in.len -= n) {
		frame_add(&again, msg.type, msg.id, msg.data, msg.len);
		if (frame_check_request(&msg, &code) == NULL &&
		    (msg.type == CTL_RELOAD ||
			attrs_parse(&list, msg.data, msg.len) == -1))
			abort();
		if (frame_is_answer(&msg) && msg.type == CTL_ERROR)
			check_error(&msg);
	}
	if (again.len > 0 && memcmp(again.data, data, again.len) != 0)
		abort();
	buf_free(&again);
	return (0);
}
