#ifndef DNSMSG_H
#define DNSMSG_H

/* A guest's DNS query and our reply to it (RFC 1035, RFC 6891). */

#include <netinet/in.h>

#include <stddef.h>
#include <stdint.h>

#define DNS_REPLY_MAX 512
#define DNS_NAME_MAX  255

enum dns_code {
	DNS_NOERROR = 0,
	DNS_FORMERR = 1,
	DNS_SERVFAIL = 2,
	DNS_NXDOMAIN = 3,
	DNS_NOTIMP = 4,
	DNS_BADVERS = 16,
};

struct dns_query {
	uint16_t id, flags, type, class;
	int edns;
	/* As it came, since some resolvers check the case of its letters. */
	unsigned char question[DNS_NAME_MAX + 4];
	size_t question_len;
	/* Dotted; '?' stands for a dot or an unprintable byte in a label. */
	char name[DNS_NAME_MAX + 1];
};

/* Returns DNS_NOERROR, a code to reply with, or -1 if it is no query. */
int dns_parse(struct dns_query *query, const void *data, size_t len);

/* addr, which may be NULL, is given only to a query for it. */
size_t dns_reply(unsigned char reply[DNS_REPLY_MAX],
    const struct dns_query *query, enum dns_code code,
    const struct in_addr *addr);

#endif
