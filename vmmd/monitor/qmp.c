/* Reading QEMU's machine protocol.  A VMM that was taken over may lie. */

#include <stdio.h>
#include <string.h>

#include <jansson.h>

#include "base/record.h"
#include "qmp.h"

static enum qmp_result
say(char text[QMP_TEXT_SIZE], enum qmp_result result, const char *s)
{
	snprintf(text, QMP_TEXT_SIZE, "%s", s != NULL ? s : "");
	return (result);
}

static enum qmp_result
interpret(const json_t *line, int id, char text[QMP_TEXT_SIZE])
{
	const json_t *value;

	if (!json_is_object(line))
		return (say(text, QMP_ERROR, "its reply is not JSON"));
	if (record_is(line, "event", "BLOCK_IO_ERROR") &&
	    record_is(json_object_get(line, "data"), "action", "stop"))
		return (say(text, QMP_STALLED, ""));

	/* The greeting, other events, and replies that came too late. */
	if (record_number(line, "id") != id)
		return (QMP_MORE);
	if (json_object_get(line, "return") != NULL)
		return (say(text, QMP_OK, ""));
	value = json_object_get(json_object_get(line, "error"), "desc");
	return (say(text, QMP_ERROR, json_string_value(value)));
}

enum qmp_result
qmp_parse(struct buf *in, int id, char text[QMP_TEXT_SIZE])
{
	enum qmp_result result = QMP_MORE;
	const unsigned char *end;
	json_t *line;

	while (result == QMP_MORE && in->len > 0 &&
	    (end = memchr(in->data, '\n', in->len)) != NULL) {
		line = json_loadb((char *)in->data, end - in->data, 0, NULL);
		result = interpret(line, id, text);
		json_decref(line);
		buf_drop(in, end + 1 - in->data);
	}
	if (result == QMP_MORE && in->len > QMP_LINE_MAX)
		return (say(text, QMP_ERROR, "its reply is too long"));
	return (result);
}
