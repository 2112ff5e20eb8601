#ifndef POLICY_NAME_H
#define POLICY_NAME_H

/*
 * Hosts, addresses and networks, in the one form that rules and requests share.
 */

#include <sys/socket.h>

#include <stddef.h>
#include <stdint.h>

#define HOST_SIZE    254 /* the longest name and its NUL */
#define ADDRESS_SIZE 46

/* IPv4 is kept in its mapped form, ::ffff:a.b.c.d. */
struct address {
	uint8_t bytes[16];
};

struct network {
	struct address base;
	unsigned int bits; /* of 128 */
};

struct networks {
	struct network *v;
	size_t n;
};

struct host {
	char name[HOST_SIZE]; /* lower case; an address has no brackets */
	int is_address;
	struct address address;
};

/*
 * A name or an address, as a rule, a query, SNI or a URL gives it.  Case and
 * one trailing dot do not count.  Returns -1 for bytes other than letters,
 * digits, '-' and '_' in a label (so an international name is in its xn--
 * form), and for numbers that only some resolvers take for an address, like
 * 0x7f.1.
 */
int host_parse(struct host *host, const void *text, size_t len);

/* HOST[:PORT], as in a Host header.  *port is left alone if none is given. */
int host_parse_authority(
    struct host *host, uint16_t *port, const void *text, size_t len);
void host_from_address(struct host *host, const struct address *address);

/* pattern is a name, "*.NAME" (any depth, not NAME itself) or "*". */
int host_matches(const char *pattern, const char *name);

int address_parse(struct address *address, const char *text);
const char *address_format(char dst[ADDRESS_SIZE], const struct address *a);
int address_is_v4(const struct address *address);
int address_equal(const struct address *a, const struct address *b);

/* From four bytes in network order; they come back as bytes + 12. */
void address_from_v4(struct address *address, const void *v4);
int address_from_sockaddr(struct address *address, const struct sockaddr *sa);
socklen_t address_to_sockaddr(
    struct sockaddr_storage *ss, const struct address *address, uint16_t port);

/* The IPv4 address within a NAT64 or 6to4 one, or else the address itself. */
struct address address_unwrap(const struct address *address);

/* Loopback, private, link-local and the like: anything but public. */
int address_is_special(const struct address *address);

/* ADDRESS or ADDRESS/BITS, with no bit set past the prefix. */
int network_parse(struct network *network, const char *text);
int network_contains(const struct network *network, const struct address *a);
int networks_contain(const struct networks *list, const struct address *a);

/*
 * The address that guests are told a name has.  It is in snapshots: for ever.
 */
struct address address_synthetic(const struct network *pool, const char *name);

/* What guests hold in place of a credential's secret; likewise for ever. */
#define PLACEHOLDER_PREFIX "spaced-placeholder-"
#define PLACEHOLDER_LEN	   35
void placeholder_make(char dst[PLACEHOLDER_LEN + 1], const char *credential);

#endif
