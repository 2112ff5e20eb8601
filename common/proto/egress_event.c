/* Egress events as JSON.  They come from an uplink, which may lie. */

#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "proto/egress_event.h"
#include "proto/gateway.h"

static const struct {
	const char *key;
	int always; /* null rather than absent when it is empty */
} members[EGRESS_NTEXTS] = {
	[EGRESS_PROTOCOL] = { ",\"protocol\":", 1 },
	[EGRESS_HOST] = { ",\"host\":", 1 },
	[EGRESS_ADDRESS] = { ",\"address\":" },
	[EGRESS_METHOD] = { ",\"method\":" },
	[EGRESS_PATH] = { ",\"path\":" },
	[EGRESS_RULE] = { ",\"rule\":", 1 },
	[EGRESS_CREDENTIAL] = { ",\"credential\":" },
	[EGRESS_REASON] = { ",\"reason\":", 1 },
};

static void
add_string(struct buf *out, const char *s)
{
	static char printable[4 * EGRESS_TEXTS_MAX + 1];
	size_t len = text_escape(printable, sizeof(printable), s, strlen(s), 0);
	char *start = buf_reserve(out, 2 * len + 2), *p = start;

	*p++ = '"';
	for (size_t i = 0; i < len; i++) {
		if (printable[i] == '"' || printable[i] == '\\')
			*p++ = '\\';
		*p++ = printable[i];
	}
	*p++ = '"';
	out->len += p - start;
}

/* Whether the rest of an event is whole refs, and as short as it must be. */
static int
are_refs(const char *p, const char *end)
{
	size_t n = 0;

	if (end - p > EGRESS_REFS_MAX)
		return (0);
	for (; p < end; p++, n++)
		if ((p = memchr(p, '\0', end - p)) == NULL)
			return (0);
	return (n % EGRESS_REF_TEXTS == 0);
}

static void
add_refs(struct buf *out, const char *p, const char *end)
{
	static const char *const keys[EGRESS_REF_TEXTS] = {
		"{\"ref\":", ",\"old\":", ",\"new\":"
	};

	buf_add_text(out, ",\"refs\":[");
	while (p < end) {
		for (size_t i = 0; i < EGRESS_REF_TEXTS; i++) {
			buf_add_text(out, keys[i]);
			add_string(out, p);
			p += strlen(p) + 1;
		}
		buf_add_text(out, p < end ? "}," : "}]");
	}
}

int
egress_event_json(struct buf *out, const void *body, size_t len)
{
	const char *texts[EGRESS_NTEXTS], *p = body, *end = p + len;
	struct egress_event event;
	char number[32];

	if (len < sizeof(event) || len > sizeof(event) + EGRESS_BODY_MAX)
		return (-1);
	memcpy(&event, p, sizeof(event));
	p += sizeof(event);
	for (int i = 0; i < EGRESS_NTEXTS; i++, p++) {
		texts[i] = p;
		if ((p = memchr(p, '\0', end - p)) == NULL)
			return (-1);
	}
	if (p - texts[0] > EGRESS_TEXTS_MAX || !are_refs(p, end) ||
	    event.allowed > 1)
		return (-1);

	buf_add_text(out,
	    event.allowed ? "\"verdict\":\"allow\"" : "\"verdict\":\"deny\"");
	snprintf(number, sizeof(number), ",\"port\":%u", event.port);
	buf_add_text(out, number);
	for (int i = 0; i < EGRESS_NTEXTS; i++) {
		if (*texts[i] == '\0' && !members[i].always)
			continue;
		buf_add_text(out, members[i].key);
		if (*texts[i] == '\0')
			buf_add_text(out, "null");
		else
			add_string(out, texts[i]);
	}
	if (p < end)
		add_refs(out, p, end);
	return (0);
}
