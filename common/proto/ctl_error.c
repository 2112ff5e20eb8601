/* Writing and reading the body of a CTL_ERROR. */

#include <string.h>

#include "base/util.h"
#include "proto/ctl.h"
#include "proto/ctl_error.h"

void
ctl_error_add(struct buf *body, enum error_code code, const char *text)
{
	const struct error head = { code };

	buf_add(body, &head, sizeof(head));
	buf_add(body, text, strnlen(text, PEER_TEXT_MAX));
}

uint32_t
ctl_error_code(const struct msg *msg)
{
	struct error head;

	if (msg->type != CTL_ERROR || msg->len < sizeof(head) ||
	    msg->len > sizeof(head) + PEER_TEXT_MAX)
		return (0);
	memcpy(&head, msg->data, sizeof(head));
	return (head.code);
}

char *
ctl_error_text(const struct msg *msg)
{
	if (msg->len <= sizeof(struct error))
		return (xstrdup(""));
	return (xasprintf("%.*s", (int)(msg->len - sizeof(struct error)),
	    (const char *)msg->data + sizeof(struct error)));
}
