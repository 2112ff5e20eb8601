/*
 * All that goes from a server to edge goes from here, and so through the
 * flow's filter, if it has one.  No server is trusted to keep a secret.
 */

#include <string.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "flow.h"
#include "inspect.h"
#include "origin.h"
#include "postgres.h"

#define INTERIMS_MAX	 16
#define HEAD_WAIT_MS	 2000 /* for a compressed body to be searched */
#define CONTINUE_WAIT_MS 2000 /* for a server that may ignore Expect */

#define GRPC_TYPE	 "application/grpc"
#define GRPC_UNAVAILABLE "14"

/* What a head says of the server's body that is not true of the guest's. */
#define STALE_LENGTH 0x1
#define STALE_DIGEST 0x2
#define STALE_CODING 0x4

/* What a head says of its body. */
struct body {
	enum coding coding;
	enum framing framing;
	int legible; /* its charset is built on ASCII */
	int stored; /* it has a strong ETag, so was not made for this request */
	const char *type, *range;
};

static struct buf fields, filtered, trimmed;

void
reply_trim(void)
{
	buf_free(&fields);
	buf_free(&filtered);
	buf_free(&trimmed);
}

/* Each store has its own names for these. */
static int
is_digest(const struct field *field)
{
	return (field->kind == FIELD_DIGEST ||
	    strcasestr(field->name, "-checksum-") != NULL ||
	    strcasestr(field->name, "-crc") != NULL);
}

static void
filter_fields(
    struct flow *f, const struct fields *from, int stale, struct buf *to)
{
	char *name;

	FIELDS_FOREACH(field, from) {
		/* Alt-Svc would send the guest looking for HTTP/3. */
		if (field.kind == FIELD_ALT_SVC ||
		    ((stale & STALE_DIGEST) && is_digest(&field)) ||
		    ((stale & STALE_CODING) &&
			field.kind == FIELD_CONTENT_ENCODING) ||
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
send_head(struct flow *f, struct head head, int stale)
{
	size_t len = strlen(head.reason);

	buf_drop(&filtered, filtered.len);
	buf_add(&filtered, head.reason, len + 1);
	filter_text(f->filter, filtered.data, len);
	head.reason = (const char *)filtered.data;

	buf_drop(&fields, fields.len);
	filter_fields(f, &head.fields, stale, &fields);
	head.fields = fields_of(&fields);
	head.flags &= HEAD_END;
	/* Its rule has become a tunnel's, which takes a new connection. */
	if (f->verdict.protocol != PROTOCOL_HTTP)
		head.flags |= HEAD_CLOSE;
	if (stale & STALE_LENGTH)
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

/* Let the body go to the server, and ask the guest for it if that waits. */
static void
release_body(struct flow *f)
{
	struct head head = { .status = 100, .reason = "", .length = -1 };

	if ((f->request.head.flags & HEAD_CONTINUE) && !f->continued)
		link_send_response(&f->link, &head);
	f->continued = 1;
	loop_free(&f->continue_timer);
	if (f->body_held)
		origin_wake(f->origin);
	f->body_held = 0;
}

static void
on_unanswered(int fd UNUSED, short what UNUSED, void *arg)
{
	release_body(arg);
}

void
reply_expect(struct flow *f)
{
	if (!(f->head.flags & HEAD_CONTINUE)) {
		release_body(f);
		return;
	}
	f->body_held = 1;
	f->continue_timer = loop_timer(on_unanswered, f);
	loop_add(f->continue_timer, CONTINUE_WAIT_MS);
}

void
reply_invite(struct flow *f)
{
	f->invited = 1;
	release_body(f);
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
		range_free(f->range);
		f->range = NULL;
		f->responding = f->tunnel = 1;
		f->body_ended = 0;
		f->head.length = -1;
	}
	if (head->status == 100)
		reply_invite(f);
	else
		send_head(f, *head, 0);
	return (0);
}

static struct body
body_of(const struct head *head)
{
	struct body body = { .legible = 1 };
	int packed = 0;

	FIELDS_FOREACH(field, &head->fields) {
		if (field.kind == FIELD_CONTENT_ENCODING)
			body.coding = coding_parse(
			    body.coding, field.value, field.value_len);
		else if (field.kind == FIELD_GRPC_ENCODING)
			packed |= strcasecmp(field.value, "identity") != 0;
		else if (field.kind == FIELD_CONTENT_RANGE)
			body.range = field.value;
		else if (field.kind == FIELD_ETAG)
			body.stored = strncmp(field.value, "W/", 2) != 0;
		else if (field.kind == FIELD_CONTENT_TYPE) {
			body.type = field.value;
			body.framing = framing_of_type(
			    field.value, field.value_len);
			body.legible &= charset_is_ascii(field.value);
		}
	}
	/* As in gRPC-Web's text form, whose frames lie beneath base64. */
	if (packed && body.framing != FRAMING_GRPC)
		body.coding = CODING_OPAQUE;
	return (body);
}

/* Not gRPC-Web, which has its status in its body. */
static int
is_grpc(const struct body *body)
{
	return (body->framing == FRAMING_GRPC && body->type != NULL &&
	    strcspn(body->type, "+;") == strlen(GRPC_TYPE) &&
	    strncasecmp(body->type, GRPC_TYPE, strlen(GRPC_TYPE)) == 0);
}

/* Whether the body is some of the bytes of a file. */
static int
is_partial(const struct flow *f, const struct head *head, const char *range)
{
	if (range != NULL && strncasecmp(range, "bytes", 5) == 0)
		return (head->status == 206 ||
		    (head->status == 200 && f->range != NULL));
	return (head->status == 206 && (range == NULL || !f->ranges_items));
}

/* The guest's range begins past the file's end, though the wider one did not.
 */
static int
refuse_range(struct flow *f, const char *content_range)
{
	struct head head = { .status = 416,
		.reason = "Range Not Satisfiable",
		.flags = HEAD_END };

	buf_drop(&trimmed, trimmed.len);
	fields_add_text(&trimmed, "Content-Range", content_range);
	head.fields = fields_of(&trimmed);
	send_head(f, head, 0);
	flow_free(f);
	return (-1);
}

static enum range_fit
fit_range(struct flow *f, const struct head *head, const struct body *body,
    struct range_head *part)
{
	struct margin margin = { 0 };
	const char *type = NULL;

	if (f->range == NULL || body->range == NULL)
		return (RANGE_UNFIT);
	if (flow_is_guarded(f))
		margin = filter_margin(f->filter);
	/* Each of several parts repeats the type, within the body. */
	if (body->type != NULL &&
	    !filter_drops(f->filter, "Content-Type", strlen("Content-Type"))) {
		buf_drop(&filtered, filtered.len);
		buf_add(&filtered, body->type, strlen(body->type) + 1);
		filter_text(f->filter, filtered.data, filtered.len - 1);
		type = (const char *)filtered.data;
	}
	return (
	    range_fit(f->range, margin, body->range, head->length, type, part));
}

static void
send_trimmed_head(
    struct flow *f, struct head head, const struct range_head *part)
{
	int multipart = part->content_type[0] != '\0';

	buf_drop(&trimmed, trimmed.len);
	FIELDS_FOREACH(field, &head.fields)
		if (field.kind != FIELD_CONTENT_RANGE &&
		    (field.kind != FIELD_CONTENT_TYPE || !multipart))
			fields_add_field(&trimmed, &field);
	if (multipart)
		fields_add_text(&trimmed, "Content-Type", part->content_type);
	else
		fields_add_text(&trimmed, "Content-Range", part->content_range);
	head.fields = fields_of(&trimmed);
	head.length = part->length;
	head.status = 206;
	send_head(f, head, STALE_DIGEST);
}

static void
on_waited(int fd UNUSED, short what UNUSED, void *arg)
{
	struct flow *f = arg;

	filter_release(f->filter);
	flow_wake(f);
}

/*
 * If a reply that was made for the guest holds both its words and a secret, the
 * compressed length tells how alike they are.  So where a secret is to be
 * expected, such a reply keeps its length only once it has been searched.
 */
static void
hold_head(struct flow *f, const struct head *head, const struct body *body)
{
	struct buf *text = &f->waiting_text;

	buf_add(text, head->fields.data, head->fields.len);
	buf_add(text, head->reason, strlen(head->reason) + 1);
	f->waiting = *head;
	f->waiting.fields.data = (const char *)text->data;
	f->waiting.reason = (const char *)text->data + head->fields.len;
	filter_hold(f->filter, body->stored || !flow_is_guarded(f));
	f->waited = loop_timer(on_waited, f);
	loop_add(f->waited, HEAD_WAIT_MS);
}

static void
send_held_head(struct flow *f)
{
	static const int stale[] = { [FILTER_HEAD_UNSIZED] = STALE_LENGTH,
		[FILTER_HEAD_DECODED] = STALE_LENGTH | STALE_DIGEST |
		    STALE_CODING };

	if (filter_head(f->filter) == FILTER_HEAD_WAITS)
		return;
	send_head(f, f->waiting, stale[filter_head(f->filter)]);
	buf_free(&f->waiting_text);
	loop_free(&f->waited);
}

/* Why a secret could pass in this body unseen, or NULL. */
static const char *
hindrance(const struct body *body, enum range_fit fit)
{
	if (fit == RANGE_UNFIT)
		return ("the server sent a range that cannot be searched for "
			"secrets; ask for the whole");
	if (fit != RANGE_WHOLE &&
	    (body->coding != CODING_IDENTITY || body->framing != FRAMING_NONE))
		return ("a range of a compressed file cannot be searched for "
			"secrets; ask for the whole");
	if (body->coding >= CODING_OPAQUE)
		return ("the reply's coding cannot be decoded");
	/* Many servers answer in whichever charset the guest asks for. */
	if (!body->legible)
		return ("the reply's charset cannot be scanned");
	return (NULL);
}

/* Whether a body that cannot be searched is refused, or searched as it is. */
static int
must_refuse(const struct flow *f, const struct body *body, enum range_fit fit)
{
	if (flow_is_guarded(f))
		return (1);
	if (fit == RANGE_WHOLE)
		return (body->coding == CODING_OPAQUE &&
		    !filter_is_idle(f->filter));
	return (fit == RANGE_UNFIT && f->range != NULL);
}

static int
begin_body(struct flow *f, const struct head *head)
{
	struct body body = body_of(head);
	enum range_fit fit = RANGE_WHOLE;
	struct range_head part = { 0 };
	int guarded = flow_is_guarded(f);
	const char *why;

	f->grpc = is_grpc(&body);
	if (is_partial(f, head, body.range))
		fit = fit_range(f, head, &body, &part);
	if (fit == RANGE_BEYOND)
		return (refuse_range(f, part.content_range));
	why = hindrance(&body, fit);
	if (why != NULL && must_refuse(f, &body, fit))
		return (reject(f, why));
	f->partly_read = why != NULL || (fit != RANGE_WHOLE && !guarded);
	f->unread = filter_is_idle(f->filter) &&
	    (body.coding != CODING_IDENTITY || body.framing != FRAMING_NONE ||
		!body.legible);

	if (fit == RANGE_TRIMMED) {
		send_trimmed_head(f, *head, &part);
		return (0);
	}
	range_free(f->range);
	f->range = NULL;
	if (f->unread || fit == RANGE_UNFIT || body.coding == CODING_UNKNOWN) {
		send_head(f, *head, 0);
		return (0);
	}
	filter_body(f->filter, body.coding, body.framing);
	if (!guarded)
		filter_excuse_coding(f->filter);
	/* A message that is masked is unpacked, which changes the length. */
	if (body.framing != FRAMING_NONE)
		send_head(f, *head, STALE_LENGTH);
	else if (body.coding != CODING_IDENTITY && head->length != -1)
		hold_head(f, head, &body);
	else
		send_head(f, *head, 0);
	return (0);
}

int
reply_head(struct flow *f, const struct head *head)
{
	if (head->status < 200)
		return (pass_interim(f, head));
	/* A server that accepts without a 100 may yet wait for the body. */
	if (f->body_held && head->status < 300 && !(head->flags & HEAD_END))
		release_body(f);
	loop_free(&f->continue_timer);
	if (head->status == 407)
		return (reject(f, "the parent proxy refused our login"));
	if (f->signing != NULL && signing_holds_reply(f, head))
		return (0);
	if (head->flags & HEAD_END) {
		/* The digest of a few bytes would give them away. */
		send_head(f, *head,
		    head->status == 206 && flow_is_guarded(f) ? STALE_DIGEST :
								0);
		f->reply_state = REPLY_DELIVERED;
	} else if (begin_body(f, head) == -1)
		return (-1);
	f->responding = 1;
	return (0);
}

static enum filter_status
filter_piece(struct flow *f, const char **error)
{
	enum filter_status status;
	struct buf *out = &filtered;

	if (f->reply_state == REPLY_CUT)
		filter_release(f->filter);
	if (f->waited != NULL)
		send_held_head(f);
	buf_drop(out, out->len);
	status = filter_run(
	    f->filter, &f->reply, f->reply_state == REPLY_WHOLE, out);
	*error = filter_error(f->filter);
	if (f->waited != NULL && status != FILTER_FAILED) {
		/* Nothing has come out, and the head goes before what will. */
		return (filter_head(f->filter) == FILTER_HEAD_WAITS ?
			status :
			FILTER_MORE);
	}
	if (f->range != NULL) {
		out = &trimmed;
		buf_drop(out, out->len);
		if (range_trim(f->range, filtered.data, filtered.len,
			status == FILTER_DONE, out) == -1) {
			*error = "the reply is not as long as its range";
			return (FILTER_FAILED);
		}
	}
	link_send_data(&f->link, out->data, out->len);
	return (status);
}

static enum filter_status
deliver_piece(struct flow *f, const char **error)
{
	size_t len = link_credit(&f->link);
	int last = f->reply_state == REPLY_WHOLE;

	if (f->filter != NULL)
		return (filter_piece(f, error));
	if (len > f->reply.len)
		len = f->reply.len;
	link_send_data(&f->link, f->reply.data, len);
	buf_drop(&f->reply, len);
	if (f->reply.len > 0)
		return (FILTER_MORE);
	return (last ? FILTER_DONE : FILTER_HUNGRY);
}

/* Tell edge that the server stopped short, and how. */
static void
send_cut(struct flow *f)
{
	if (f->server_reset)
		link_send(&f->link, LINK_RST_STREAM, &f->server_error,
		    sizeof(f->server_error));
	else if (f->reply_trailers.len > 0)
		link_send(&f->link, LINK_END, f->reply_trailers.data,
		    f->reply_trailers.len);
	else
		link_send(&f->link, LINK_BROKEN, NULL, 0);
}

int
reply_deliver(struct flow *f)
{
	enum filter_status status = FILTER_MORE;
	const char *error = NULL;
	enum inspection step;

	if (f->signing != NULL &&
	    (step = signing_check_reply(f)) != INSPECT_PASS)
		return (step == INSPECT_WAIT ? 0 : -1);
	while (f->reply_state != REPLY_DELIVERED && status == FILTER_MORE &&
	    link_credit(&f->link) > 0)
		status = deliver_piece(f, &error);
	if (f->reply.len == 0)
		buf_free(&f->reply);

	if (status == FILTER_FAILED) {
		verdict_deny(&f->verdict, error);
		flow_record(f, NULL);
	}
	if (status == FILTER_FAILED && f->waited != NULL) {
		reply_refuse(
		    f, (struct failure){ 502, "http_protocol_error", error });
		return (-1);
	}
	if (status == FILTER_FAILED) {
		link_send(&f->link, LINK_BROKEN, NULL, 0);
		flow_free(f);
		return (-1);
	}
	if (status == FILTER_HUNGRY && f->reply_state == REPLY_CUT) {
		send_cut(f);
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
	filter_fields(f, trailers, f->range != NULL ? STALE_DIGEST : 0,
	    &f->reply_trailers);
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

/*
 * A gRPC client takes a lost connection as UNAVAILABLE, which it may retry.
 * The guest's connection lives on, and a reset would read as INTERNAL.
 */
void
reply_lost(struct flow *f)
{
	if (f->grpc) {
		fields_add_text(
		    &f->reply_trailers, "grpc-status", GRPC_UNAVAILABLE);
		fields_add_text(&f->reply_trailers, "grpc-message",
		    "spaced gateway: the connection to the server was lost");
	}
	reply_cut(f);
}

void
reply_with(struct flow *f, struct head *head, const void *body)
{
	if (strcmp(f->request.head.method, "HEAD") == 0)
		head->flags = HEAD_END;
	link_send_response(&f->link, head);
	if (head->flags != HEAD_END) {
		link_send_data(&f->link, body, head->length);
		link_send(&f->link, LINK_END, NULL, 0);
	}
	flow_free(f);
}

/* In the guest's own protocol where there is one, so that it can say why. */
void
reply_refuse(struct flow *f, struct failure failure)
{
	struct head head;
	const char *body;

	if (f->server_reset && !f->responding)
		send_cut(f);
	else if (f->kind == FLOW_HTTP) {
		body = http_refusal(
		    &head, failure.status, failure.error, failure.why);
		reply_with(f, &head, body);
		return;
	} else if (f->kind == FLOW_POSTGRES && f->login_heard) {
		buf_drop(&filtered, filtered.len);
		postgres_refuse(&filtered, failure.why);
		link_send_data(&f->link, filtered.data, filtered.len);
		link_send(&f->link, LINK_BROKEN, NULL, 0);
	} else
		link_send(&f->link, LINK_RESET, NULL, 0);
	flow_free(f);
}
