/* The name in a guest's ClientHello (RFC 8446, RFC 6066), and nothing more. */

#include <string.h>

#include "cursor.h"
#include "hello.h"

#define HELLO_MAX    (64 << 10) /* with its records' headers */
#define RECORD_MAX   (16 << 10)
#define CLIENT_HELLO 1
#define SERVER_NAME  0
#define HOST_NAME    0

static int
parse_server_name(struct hello *hello, struct cursor extension)
{
	struct cursor list = cursor_vector(&extension, 2), name;

	if (cursor_number(&list, 1) != HOST_NAME)
		return (-1);
	name = cursor_vector(&list, 2);

	/* With two names, a server might choose the one that was not judged. */
	if (hello->name_len > 0 || extension.len > 0 || list.len > 0 ||
	    name.len == 0 || name.len >= sizeof(hello->name))
		return (-1);
	memcpy(hello->name, name.data, name.len);
	hello->name_len = name.len;
	return (0);
}

static int
parse_body(struct hello *hello, struct cursor body)
{
	struct cursor extensions = { 0 }, extension;
	uint32_t type;

	cursor_take(&body, 2 + 32); /* version and random */
	cursor_vector(&body, 1);    /* session id */
	cursor_vector(&body, 2);    /* cipher suites */
	cursor_vector(&body, 1);    /* compression methods */
	if (body.len > 0)
		extensions = cursor_vector(&body, 2);
	while (extensions.len > 0) {
		type = cursor_number(&extensions, 2);
		extension = cursor_vector(&extensions, 2);
		if (type == SERVER_NAME &&
		    parse_server_name(hello, extension) == -1)
			return (-1);
	}
	return (body.overrun || body.len > 0 || extensions.overrun ? -1 : 1);
}

int
hello_parse(struct hello *hello, const unsigned char *data, size_t len)
{
	static unsigned char joined[HELLO_MAX];
	struct cursor records = { data, len < HELLO_MAX ? len : HELLO_MAX };
	struct cursor fragment, message, body;
	size_t have = 0, size;

	memset(hello, 0, sizeof(*hello));
	while (records.len >= 5) {
		if (cursor_number(&records, 1) != TLS_HANDSHAKE ||
		    cursor_number(&records, 2) >> 8 != 3 ||
		    (size = cursor_number(&records, 2)) == 0 ||
		    size > RECORD_MAX)
			return (-1);
		fragment = cursor_take(&records, size);
		memcpy(joined + have, fragment.data, fragment.len);
		if ((have += fragment.len) == 0)
			break;

		message = (struct cursor){ joined, have };
		if (cursor_number(&message, 1) != CLIENT_HELLO)
			return (-1);
		body = cursor_vector(&message, 3);
		if (!message.overrun)
			return (parse_body(hello, body));
	}
	return (len < HELLO_MAX ? 0 : -1);
}
