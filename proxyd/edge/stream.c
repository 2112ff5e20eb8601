/* Messages from uplink, which is trusted no further than their form. */

#include <string.h>

#include "base/util.h"
#include "stream.h"

/* With this much unsent, uplink is stalled: start nothing new. */
#define BACKLOG_MAX (8 * MIB)

static struct stream *
stream_of(const struct msg *msg)
{
	struct stream *s = (struct stream *)link_find(msg->id);

	if (s != NULL && s->wire != NULL)
		wire_kick(s->wire);
	return (s);
}

static int
on_answer(void *arg UNUSED, struct msg *msg)
{
	struct stream *s = stream_of(msg);
	struct link_answer answer;

	if (s == NULL)
		return (0);
	if (s->ops->answer == NULL)
		return (-1);
	memcpy(&answer, msg->data, sizeof(answer));
	if (answer.verdict != LINK_TUNNEL && answer.verdict != LINK_POSTGRES)
		link_close(&s->link);
	s->ops->answer(s->arg, &answer,
	    (const char *)msg->data + sizeof(answer),
	    msg->len - sizeof(answer));
	return (0);
}

static int
on_response(void *arg UNUSED, struct msg *msg)
{
	struct stream *s = stream_of(msg);
	struct head head;

	if (s == NULL)
		return (0);
	if (s->ops->response == NULL || link_parse_response(msg, &head) == -1)
		return (-1);
	s->ops->response(s->arg, &head);
	return (0);
}

static int
on_data(void *arg UNUSED, struct msg *msg)
{
	struct stream *s = stream_of(msg);

	if (s == NULL)
		return (0);
	if (s->ops->data == NULL)
		return (-1);
	s->ops->data(s->arg, msg->data, msg->len);
	return (0);
}

static int
on_end(void *arg UNUSED, struct msg *msg)
{
	struct stream *s = stream_of(msg);
	struct fields trailers;

	if (s == NULL)
		return (0);
	if (s->ops->end == NULL || link_parse_trailers(msg, &trailers) == -1)
		return (-1);
	s->ops->end(s->arg, &trailers);
	return (0);
}

static int
on_credit(void *arg UNUSED, struct msg *msg)
{
	struct stream *s = stream_of(msg);

	if (s != NULL)
		link_take_credit(&s->link, msg);
	return (0);
}

static int
on_cut(void *arg UNUSED, struct msg *msg)
{
	struct stream *s = stream_of(msg);

	if (s == NULL)
		return (0);
	if (s->ops->cut == NULL)
		return (-1);
	if (msg->type == LINK_RST_STREAM)
		memcpy(&s->error, msg->data, sizeof(s->error));
	link_close(&s->link);
	s->ops->cut(s->arg, msg->type != LINK_RESET);
	return (0);
}

static void
on_drained(void *arg UNUSED)
{
	stream_tally(0);
}

void
stream_init(int sock)
{
	static const struct peer_handler handlers[] = {
		{ LINK_RESPONSE, BODY_UPTO(LINK_HEAD_MAX), NO_FD, on_response },
		{ LINK_DATA, BODY_UPTO(LINK_DATA_MAX), NO_FD, on_data },
		{ LINK_END, BODY_UPTO(LINK_HEAD_MAX), NO_FD, on_end },
		{ LINK_CREDIT, BODY_IS(uint32_t), NO_FD, on_credit },
		{ LINK_ANSWER, BODY_AFTER(struct link_answer, LINK_LEAF_MAX),
		    NO_FD, on_answer },
		{ LINK_BROKEN, BODY_NONE, NO_FD, on_cut },
		{ LINK_RESET, BODY_NONE, NO_FD, on_cut },
		{ LINK_RST_STREAM, BODY_IS(uint32_t), NO_FD, on_cut },
		{ 0 },
	};
	static const struct peer_ops ops = { "uplink", handlers, link_lost,
		on_drained };

	link_init(sock, &ops);
}

static int
uplink_is_stalled(void)
{
	return (link_peer == NULL || peer_queued(link_peer) > BACKLOG_MAX);
}

int
stream_open(struct stream *s, const struct stream_ops *ops, void *arg,
    struct wire *wire)
{
	static uint32_t last_id;

	while (link_find(++last_id) != NULL)
		continue;
	s->ops = ops;
	s->arg = arg;
	s->wire = wire;
	return (uplink_is_stalled() ? -1 : link_open(&s->link, last_id));
}

void
stream_cancel(struct stream *s)
{
	link_send(&s->link, LINK_RESET, NULL, 0);
	link_close(&s->link);
}

void
stream_ask(struct stream *s, uint32_t type, const void *prefix,
    size_t prefix_len, const char *name, size_t name_len)
{
	struct iovec parts[] = { { (void *)prefix, prefix_len },
		{ (void *)name, name_len } };

	peer_sendv(link_peer, type, s->link.id, -1, parts, nitems(parts));
}

void
stream_report(const struct link_place *place, int protocol, const char *why)
{
	struct link_refused refused = { *place, protocol };
	struct iovec parts[] = { { &refused, sizeof(refused) },
		{ (void *)why, strnlen(why, LINK_TEXT_MAX) } };

	if (uplink_is_stalled())
		stream_tally(1);
	else
		peer_sendv(
		    link_peer, LINK_REFUSED, 0, -1, parts, nitems(parts));
}

void
stream_tally(uint32_t count)
{
	static uint32_t owed;

	if ((owed += count) == 0 || uplink_is_stalled())
		return;
	peer_send(link_peer, LINK_TALLY, 0, -1, &owed, sizeof(owed));
	owed = 0;
}
