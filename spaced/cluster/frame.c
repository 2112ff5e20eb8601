/* Parsing other nodes' bytes.  The engine gets only well-formed messages. */

#include <string.h>

#include "ipc/attr.h"
#include "proto/cluster.h"
#include "proto/ctl.h"
#include "proto/ctl_error.h"
#include "proto/schema.h"
#include "frame.h"

void
frame_add(
    struct buf *out, uint32_t type, uint32_t id, const void *data, size_t len)
{
	const struct msg_header header = { len, type, 0, id };

	buf_add(out, &header, sizeof(header));
	buf_add(out, data, len);
}

ssize_t
frame_peek(const struct buf *bytes, size_t max, struct msg *msg)
{
	struct msg_header header;

	if (bytes->len < sizeof(header))
		return (0);
	memcpy(&header, bytes->data, sizeof(header));
	if (header.len > max || header.flags != 0)
		return (-1);
	if (bytes->len - sizeof(header) < header.len)
		return (0);
	*msg = (struct msg){ header.type, header.id,
		bytes->data + sizeof(header), header.len, -1 };
	return (sizeof(header) + header.len);
}

const char *
frame_check_request(const struct msg *msg, enum error_code *code)
{
	struct attrs list;

	*code = ERROR_INVALID;
	if (msg->type == CTL_RELOAD)
		return ("a node reloads only at its own socket");
	if (msg->type != CLUSTER_FIND && msg->type != CLUSTER_TAKE_OVER)
		return (schema_check(msg->type, msg->data, msg->len, code));
	if (attrs_parse(&list, msg->data, msg->len) == -1 ||
	    (attrs_count(&list, A_SANDBOX) == 0 &&
		(msg->type == CLUSTER_TAKE_OVER ||
		    attrs_count(&list, A_SNAPSHOT) == 0)))
		return ("the request is malformed");
	ATTR_FOREACH(a, &list, 0)
		if (ATTR_KIND(a.key) == ATTR_STRING && !text_is_name(a.value))
			return ("the request is malformed");
	return (NULL);
}

int
frame_is_answer(const struct msg *msg)
{
	struct attrs list;

	switch (msg->type) {
	case CTL_OK:
		return (1);
	case CTL_ERROR:
		return (ctl_error_code(msg) != 0);
	case CLUSTER_DECLINED:
		return (msg->len <= PEER_TEXT_MAX);
	case CTL_STREAM:
		return (attrs_parse(&list, msg->data, msg->len) != -1);
	case CTL_STREAM_END:
		return (attrs_parse(&list, msg->data, msg->len) != -1 &&
		    attrs_count(&list, A_TEXT) > 0);
	default:
		return (0);
	}
}
