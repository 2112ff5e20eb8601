/*
 * All that goes from a server to edge goes from here, and so through the
 * flow's filter, if it has one.  No server is trusted to keep a secret.
 */

#include <string.h>

#include "flow.h"
#include "origin.h"
#include "postgres.h"
#include "util.h"

#define INTERIMS_MAX 16

static struct buf fields, filtered;

void
reply_trim(void)
{
	buf_free(&fields);
	buf_free(&filtered);
}

static void
filter_fields(
    struct flow *f, const struct fields *from, int decoded, struct buf *to)
{
	char *name;

	FIELDS_FOREACH(field, from) {
		/* Alt-Svc would send the guest looking for HTTP/3. */
		if (field.kind == FIELD_ALT_SVC ||
		    (decoded &&
			(field.kind == FIELD_CONTENT_ENCODING ||
			    field.kind == FIELD_DIGEST)) ||
		    filter_drops(f->filter, field.name, field.name_len))
			continue;
		fields_add_field(to, &field);
		name = (char *)to->data + to->len - field.name_len -
		    field.value_len - 2;
		filter_text(f->filter, name, field.name_len);
		filter_text(
		    f->filter, name + field.name_len + 1, field.value_len);
	}
}

static void
send_head(struct flow *f, struct head head, int decoded)
{
	size_t len = strlen(head.reason);

	buf_drop(&filtered, filtered.len);
	buf_add(&filtered, head.reason, len + 1);
	filter_text(f->filter, filtered.data, len);
	head.reason = (const char *)filtered.data;

	buf_drop(&fields, fields.len);
	filter_fields(f, &head.fields, decoded, &fields);
	head.fields = fields_of(&fields);
	head.flags &= HEAD_END;
	/* Its rule has become a tunnel's, which takes a new connection. */
	if (f->verdict.protocol != PROTOCOL_HTTP)
		head.flags |= HEAD_CLOSE;
	if (decoded)
		head.length = -1;
	link_send_response(&f->link, &head);
}

static int
reject(struct flow *f, const char *why)
{
	verdict_deny(&f->verdict, why);
	flow_record(f, NULL);
	flow_fail(f, (struct failure){ 502, "http_protocol_error", why });
	return (-1);
}

static int
pass_interim(struct flow *f, const struct head *head)
{
	if (++f->interims > INTERIMS_MAX)
		return (reject(f, "the server sent too many interim replies"));
	if (head->status == 101) {
		if (!(head->flags & f->head.flags & HEAD_WEBSOCKET))
			return (
			    reject(f, "the server switched protocols unasked"));
		filter_body(f->filter, CODING_IDENTITY, FRAMING_WEBSOCKET);
		f->responding = f->tunnel = 1;
		f->body_ended = 0;
		f->head.length = -1;
	}
	/* Expect was not passed on: a guest that wanted a 100 has had ours. */
	if (head->status != 100)
		send_head(f, *head, 0);
	return (0);
}

int
reply_head(struct flow *f, const struct head *head)
{
	enum coding coding = CODING_IDENTITY;
	enum framing framing = FRAMING_NONE;
	int legible = 1, packed = 0;

	if (head->status < 200)
		return (pass_interim(f, head));
	if (head->status == 407)
		return (reject(f, "the parent proxy refused our login"));
	if ((f->partial = head->status == 206) && f->verdict.no_ranges)
		return (reject(f, "a part of a reply cannot be filtered"));

	FIELDS_FOREACH(field, &head->fields) {
		if (field.kind == FIELD_CONTENT_ENCODING)
			coding = coding_parse(
			    coding, field.value, field.value_len);
		else if (field.kind == FIELD_GRPC_ENCODING)
			packed |= strcasecmp(field.value, "identity") != 0;
		else if (field.kind == FIELD_CONTENT_TYPE) {
			framing = framing_of_type(field.value, field.value_len);
			legible &= charset_is_ascii(field.value);
		}
	}
	/* As in gRPC-Web's text form, whose frames lie beneath base64. */
	if (packed && framing != FRAMING_GRPC)
		coding = CODING_UNKNOWN;
	if ((head->flags & HEAD_END) || filter_is_idle(f->filter)) {
		f->unread = coding != CODING_IDENTITY ||
		    framing != FRAMING_NONE || !legible;
		legible = 1;
		coding = CODING_IDENTITY;
		framing = FRAMING_NONE;
	}
	if (coding == CODING_UNKNOWN ||
	    (coding != CODING_IDENTITY && f->partial))
		return (reject(f, "the reply's coding cannot be decoded"));
	/* Many servers answer in whichever charset the guest asks for. */
	if (!legible && f->verdict.no_ranges)
		return (reject(f, "the reply's charset cannot be scanned"));
	filter_body(f->filter, coding, framing);
	/* Unpacking a message changes the body's length too. */
	send_head(
	    f, *head, coding != CODING_IDENTITY || framing != FRAMING_NONE);
	f->responding = 1;
	if (head->flags & HEAD_END)
		f->reply_state = REPLY_DELIVERED;
	return (0);
}

void
reply_continue(struct flow *f)
{
	struct head head = { .status = 100, .reason = "", .length = -1 };

	if ((f->request.head.flags & HEAD_CONTINUE) && !f->continued)
		link_send_response(&f->link, &head);
	f->continued = 1;
}

static enum filter_status
deliver_piece(struct flow *f)
{
	size_t len = link_credit(&f->link);
	int last = f->reply_state == REPLY_WHOLE;
	enum filter_status status;

	if (f->filter != NULL) {
		buf_drop(&filtered, filtered.len);
		status = filter_run(f->filter, &f->reply, last, &filtered);
		link_send_data(&f->link, filtered.data, filtered.len);
		return (status);
	}
	if (len > f->reply.len)
		len = f->reply.len;
	link_send_data(&f->link, f->reply.data, len);
	buf_drop(&f->reply, len);
	if (f->reply.len > 0)
		return (FILTER_MORE);
	return (last ? FILTER_DONE : FILTER_HUNGRY);
}

int
reply_deliver(struct flow *f)
{
	enum filter_status status = FILTER_MORE;

	while (f->reply_state != REPLY_DELIVERED && status == FILTER_MORE &&
	    link_credit(&f->link) > 0)
		status = deliver_piece(f);
	if (f->reply.len == 0)
		buf_free(&f->reply);

	if (status == FILTER_FAILED) {
		verdict_deny(&f->verdict, filter_error(f->filter));
		flow_record(f, NULL);
	}
	if (status == FILTER_FAILED ||
	    (status == FILTER_HUNGRY && f->reply_state == REPLY_CUT)) {
		link_send(&f->link, LINK_BROKEN, NULL, 0);
		flow_free(f);
		return (-1);
	}
	if (status == FILTER_DONE) {
		link_send(&f->link, LINK_END, f->reply_trailers.data,
		    f->reply_trailers.len);
		f->reply_state = REPLY_DELIVERED;
	}
	if (f->reply_state == REPLY_DELIVERED && f->origin == NULL) {
		flow_free(f);
		return (-1);
	}
	return (0);
}

void
reply_end(struct flow *f, const struct fields *trailers)
{
	filter_fields(f, trailers, 0, &f->reply_trailers);
	if (f->reply_state == REPLY_OPEN)
		f->reply_state = REPLY_WHOLE;
	origin_leave(f);
	reply_deliver(f);
}

void
reply_cut(struct flow *f)
{
	if (f->reply_state == REPLY_DELIVERED && f->tunnel)
		link_send(&f->link, LINK_BROKEN, NULL, 0);
	else if (f->reply_state != REPLY_DELIVERED)
		f->reply_state = REPLY_CUT;
	origin_leave(f);
	reply_deliver(f);
}

/* In the guest's own protocol where there is one, so that it can say why. */
void
reply_refuse(struct flow *f, struct failure failure)
{
	struct head head;
	const char *body;

	if (f->kind == FLOW_HTTP) {
		body = http_refusal(
		    &head, failure.status, failure.error, failure.why);
		if (strcmp(f->request.head.method, "HEAD") == 0)
			head.flags = HEAD_END;
		link_send_response(&f->link, &head);
		if (head.flags != HEAD_END) {
			link_send_data(&f->link, body, head.length);
			link_send(&f->link, LINK_END, NULL, 0);
		}
	} else if (f->kind == FLOW_POSTGRES && f->login_heard) {
		buf_drop(&filtered, filtered.len);
		postgres_refuse(&filtered, failure.why);
		link_send_data(&f->link, filtered.data, filtered.len);
		link_send(&f->link, LINK_BROKEN, NULL, 0);
	} else
		link_send(&f->link, LINK_RESET, NULL, 0);
	flow_free(f);
}
