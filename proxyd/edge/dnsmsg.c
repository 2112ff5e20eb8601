/* DNS messages.  The queries are a guest's. */

#include <string.h>

#include "proto/gateway.h"
#include "cursor.h"
#include "dnsmsg.h"

#define HEADER_SIZE 12
#define LABEL_MAX   63

#define FLAG_REPLY     0x8000
#define FLAG_OPCODE    0x7800
#define FLAG_RECURSE   0x0100
#define FLAG_RECURSIVE 0x0080

#define TYPE_A	 1
#define TYPE_OPT 41
#define TYPE_ANY 255
#define CLASS_IN 1

#define ANSWER_TTL 300
#define EDNS_SIZE  1232

/* An extended error (RFC 8914), which dig and some resolvers show. */
#define OPTION_ERROR  15
#define ERROR_BLOCKED 15
#define BLOCKED	      "denied by the sandbox's egress policy; see http://" GATEWAY_WHY

/* A query's one name has nothing before it to point to. */
static int
parse_name(struct dns_query *query, struct cursor *c)
{
	struct cursor label;
	size_t len = 0;
	unsigned char byte;

	while ((label = cursor_vector(c, 1)).len > 0) {
		if (label.len > LABEL_MAX ||
		    len + label.len + 2 > DNS_NAME_MAX) {
			query->name[0] = '\0';
			return (-1);
		}
		for (size_t i = 0; i < label.len; i++) {
			byte = label.data[i];
			query->name[len++] = byte > ' ' && byte <= '~' &&
				byte != '.' ?
			    byte :
			    '?';
		}
		query->name[len++] = '.';
	}
	query->name[len > 0 ? len - 1 : 0] = '\0';
	return (0);
}

int
dns_parse(struct dns_query *query, const void *data, size_t len)
{
	struct cursor c = { data, len };
	uint32_t questions, records, extras;

	memset(query, 0, sizeof(*query));
	query->id = cursor_number(&c, 2);
	query->flags = cursor_number(&c, 2);
	questions = cursor_number(&c, 2);
	records = cursor_number(&c, 4);
	extras = cursor_number(&c, 2);
	if (c.overrun || (query->flags & FLAG_REPLY))
		return (-1);
	if (query->flags & FLAG_OPCODE)
		return (DNS_NOTIMP);
	if (questions != 1 || parse_name(query, &c) == -1)
		return (DNS_FORMERR);
	query->type = cursor_number(&c, 2);
	query->class = cursor_number(&c, 2);
	if (c.overrun)
		return (DNS_FORMERR);
	query->question_len = len - HEADER_SIZE - c.len;
	memcpy(query->question, (const char *)data + HEADER_SIZE,
	    query->question_len);

	/* The root's name, then the type; a size, a code and the version. */
	query->edns = records == 0 && extras > 0 &&
	    cursor_number(&c, 3) == TYPE_OPT;
	if (query->edns && (cursor_number(&c, 4) & 0xff) != 0)
		return (DNS_BADVERS);
	return (DNS_NOERROR);
}

static unsigned char *
put(unsigned char *p, uint32_t n, size_t size)
{
	while (size-- > 0)
		*p++ = n >> 8 * size;
	return (p);
}

static unsigned char *
put_blocked(unsigned char *p)
{
	p = put(p, 6 + strlen(BLOCKED), 2);
	p = put(p, OPTION_ERROR, 2);
	p = put(p, 2 + strlen(BLOCKED), 2);
	p = put(p, ERROR_BLOCKED, 2);
	return (mempcpy(p, BLOCKED, strlen(BLOCKED)));
}

/* A refusal has no SOA, so it is not cached and a new group works at once. */
size_t
dns_reply(unsigned char reply[DNS_REPLY_MAX], const struct dns_query *query,
    enum dns_code code, const struct in_addr *addr)
{
	int answered = addr != NULL && query->class == CLASS_IN &&
	    (query->type == TYPE_A || query->type == TYPE_ANY);
	unsigned char *p = reply;

	p = put(p, query->id, 2);
	p = put(p,
	    FLAG_REPLY | FLAG_RECURSIVE | (code & 0xf) |
		(query->flags & (FLAG_OPCODE | FLAG_RECURSE)),
	    2);
	p = put(p, query->question_len > 0, 2);
	p = put(p, answered, 2);
	p = put(p, 0, 2);
	p = put(p, query->edns, 2);
	p = mempcpy(p, query->question, query->question_len);
	if (answered) {
		p = put(p, 0xc000 | HEADER_SIZE, 2); /* the question's name */
		p = put(p, TYPE_A, 2);
		p = put(p, CLASS_IN, 2);
		p = put(p, ANSWER_TTL, 4);
		p = put(p, sizeof(*addr), 2);
		p = mempcpy(p, addr, sizeof(*addr));
	}
	if (query->edns) {
		p = put(p, TYPE_OPT, 3);
		p = put(p, EDNS_SIZE, 2);
		p = put(p, (uint32_t)code >> 4 << 24, 4);
		p = code == DNS_NXDOMAIN ? put_blocked(p) : put(p, 0, 2);
	}
	return (p - reply);
}
