/* Hosts and addresses.  The text may be a guest's; this holds no privilege. */

#include <netinet/in.h>
#include <arpa/inet.h>

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/units.h"
#include "base/util.h"
#include "policy/policy_name.h"

#define LABEL_MAX 63

/* clang-format off */
#define V4(a, b, c, d, bits) { { { [10] = 0xff, 0xff, a, b, c, d } }, 96 + (bits) }
#define V6(bits, ...)	     { { { __VA_ARGS__ } }, bits }
/* clang-format on */

static const struct network ipv4 = V4(0, 0, 0, 0, 0);
static const struct network ipv6_global = V6(3, 0x20);
static const struct network nat64 = V6(96, 0, 0x64, 0xff, 0x9b);
static const struct network six_to_four = V6(16, 0x20, 0x02);

/* RFC 6890 and its updates.  All of IPv6 outside 2000::/3 is special too. */
static const struct network special[] = {
	V4(0, 0, 0, 0, 8),
	V4(10, 0, 0, 0, 8),
	V4(100, 64, 0, 0, 10),
	V4(127, 0, 0, 0, 8),
	V4(168, 63, 129, 16, 32), /* Azure's host agent */
	V4(169, 254, 0, 0, 16),
	V4(172, 16, 0, 0, 12),
	V4(192, 0, 0, 0, 24),
	V4(192, 0, 2, 0, 24),
	V4(192, 88, 99, 0, 24),
	V4(192, 168, 0, 0, 16),
	V4(198, 18, 0, 0, 15),
	V4(198, 51, 100, 0, 24),
	V4(203, 0, 113, 0, 24),
	V4(224, 0, 0, 0, 3),
	V6(23, 0x20, 0x01),
	V6(32, 0x20, 0x01, 0x0d, 0xb8),
	V6(20, 0x3f, 0xff),
};

/* Whether inet_aton(3) or a URL parser would read a number here. */
static int
label_is_number(const char *label)
{
	if (label[0] == '0' && label[1] == 'x')
		return (label[2 + strspn(label + 2, "0123456789abcdef")] == 0);
	return (label[strspn(label, "0123456789")] == '\0');
}

static int
host_parse_address(struct host *host, const char *text)
{
	struct address address;

	if (address_parse(&address, text) == -1)
		return (-1);
	host_from_address(host, &address);
	return (0);
}

static int
host_parse_v6(struct host *host, const char *s, size_t len)
{
	char text[ADDRESS_SIZE];

	if (s[0] == '[' && s[len - 1] == ']') {
		s++;
		len -= 2;
	}
	if (len >= sizeof(text) || memchr(s, '\0', len) != NULL)
		return (-1);
	memcpy(text, s, len);
	text[len] = '\0';
	return (host_parse_address(host, text));
}

int
host_parse(struct host *host, const void *text, size_t len)
{
	const char *s = text;
	size_t label = 0;
	char c;

	host->is_address = 0;
	memset(&host->address, 0, sizeof(host->address));
	if (len > 0 && memchr(s, ':', len) != NULL)
		return (host_parse_v6(host, s, len));
	if (len > 0 && s[len - 1] == '.')
		len--;
	if (len >= HOST_SIZE)
		return (-1);
	for (size_t i = 0; i < len; i++) {
		c = s[i] >= 'A' && s[i] <= 'Z' ? s[i] | 0x20 : s[i];
		if (c == '.' && i > label)
			label = i + 1;
		else if (i - label >= LABEL_MAX ||
		    !((c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') ||
			c == '-' || c == '_'))
			return (-1);
		host->name[i] = c;
	}
	host->name[len] = '\0';
	if (label == len)
		return (-1);
	if (label_is_number(host->name + label))
		return (host_parse_address(host, host->name));
	return (0);
}

int
host_parse_authority(
    struct host *host, uint16_t *port, const void *text, size_t len)
{
	const char *s = text, *colon;
	uint32_t n = 0;

	if (len == 0)
		return (-1);
	if (s[len - 1] == ']' || (colon = memrchr(s, ':', len)) == NULL)
		return (host_parse(host, s, len));
	/*
	 * Without brackets there is no telling an IPv6 address from its port.
	 */
	if (s[0] != '[' && memchr(s, ':', colon - s) != NULL)
		return (-1);
	for (const char *p = colon + 1; p < s + len; p++)
		if (*p < '0' || *p > '9' ||
		    (n = n * 10 + *p - '0') > UINT16_MAX)
			return (-1);
	if (colon + 1 < s + len) {
		if (n == 0)
			return (-1);
		*port = n;
	}
	return (host_parse(host, s, colon - s));
}

void
host_from_address(struct host *host, const struct address *address)
{
	host->address = *address;
	host->is_address = 1;
	address_format(host->name, &host->address);
}

int
host_matches(const char *pattern, const char *name)
{
	size_t len, suffix;

	if (pattern[0] != '*')
		return (strcmp(pattern, name) == 0);
	len = strlen(name);
	suffix = strlen(pattern + 1);
	return (len > suffix && strcmp(name + len - suffix, pattern + 1) == 0);
}

int
address_parse(struct address *address, const char *text)
{
	struct in_addr v4;

	if (inet_pton(AF_INET, text, &v4) == 1) {
		address_from_v4(address, &v4);
		return (0);
	}
	return (inet_pton(AF_INET6, text, address->bytes) == 1 ? 0 : -1);
}

const char *
address_format(char dst[ADDRESS_SIZE], const struct address *a)
{
	if (address_is_v4(a))
		return (inet_ntop(AF_INET, a->bytes + 12, dst, ADDRESS_SIZE));
	return (inet_ntop(AF_INET6, a->bytes, dst, ADDRESS_SIZE));
}

int
address_is_v4(const struct address *address)
{
	return (memcmp(address->bytes, ipv4.base.bytes, 12) == 0);
}

int
address_equal(const struct address *a, const struct address *b)
{
	return (memcmp(a->bytes, b->bytes, sizeof(a->bytes)) == 0);
}

void
address_from_v4(struct address *address, const void *v4)
{
	*address = ipv4.base;
	memcpy(address->bytes + 12, v4, 4);
}

int
address_from_sockaddr(struct address *address, const struct sockaddr *sa)
{
	if (sa->sa_family == AF_INET)
		address_from_v4(
		    address, &((const struct sockaddr_in *)sa)->sin_addr);
	else if (sa->sa_family == AF_INET6)
		memcpy(address->bytes,
		    &((const struct sockaddr_in6 *)sa)->sin6_addr, 16);
	else
		return (-1);
	return (0);
}

socklen_t
address_to_sockaddr(
    struct sockaddr_storage *ss, const struct address *address, uint16_t port)
{
	struct sockaddr_in sin = { AF_INET, htons(port) };
	struct sockaddr_in6 sin6 = { AF_INET6, htons(port) };

	memset(ss, 0, sizeof(*ss));
	if (address_is_v4(address)) {
		memcpy(&sin.sin_addr, address->bytes + 12, 4);
		memcpy(ss, &sin, sizeof(sin));
		return (sizeof(sin));
	}
	memcpy(&sin6.sin6_addr, address->bytes, 16);
	memcpy(ss, &sin6, sizeof(sin6));
	return (sizeof(sin6));
}

struct address
address_unwrap(const struct address *address)
{
	struct address inner = *address;

	if (network_contains(&nat64, address))
		address_from_v4(&inner, address->bytes + 12);
	else if (network_contains(&six_to_four, address))
		address_from_v4(&inner, address->bytes + 2);
	return (inner);
}

int
address_is_special(const struct address *address)
{
	struct address inner = address_unwrap(address);

	for (size_t i = 0; i < nitems(special); i++)
		if (network_contains(&special[i], &inner))
			return (1);
	return (
	    !address_is_v4(&inner) && !network_contains(&ipv6_global, &inner));
}

int
network_parse(struct network *network, const char *text)
{
	char base[ADDRESS_SIZE];
	size_t len = strcspn(text, "/");
	uint64_t width = strchr(text, ':') == NULL ? 32 : 128, bits = width;

	if (len >= sizeof(base))
		return (-1);
	memcpy(base, text, len);
	base[len] = '\0';
	if (address_parse(&network->base, base) == -1 ||
	    (text[len] == '/' &&
		units_parse_number(text + len + 1, 0, width, &bits) == -1))
		return (-1);
	network->bits = 128 - width + bits;
	for (unsigned int i = network->bits; i < 128; i++)
		if (network->base.bytes[i / 8] & (0x80 >> i % 8))
			return (-1);
	return (0);
}

int
network_contains(const struct network *network, const struct address *a)
{
	unsigned int whole = network->bits / 8, rest = network->bits % 8;

	/* ::/0 is all of IPv6, and none of IPv4. */
	if (network->bits < ipv4.bits && address_is_v4(a))
		return (0);
	if (memcmp(network->base.bytes, a->bytes, whole) != 0)
		return (0);
	return (rest == 0 ||
	    (network->base.bytes[whole] ^ a->bytes[whole]) >> (8 - rest) == 0);
}

int
networks_contain(const struct networks *list, const struct address *a)
{
	for (size_t i = 0; i < list->n; i++)
		if (network_contains(&list->v[i], a))
			return (1);
	return (0);
}

/* FNV-1a, folded.  Nothing rests on its being hard to invert. */
static uint64_t
name_hash(const char *name)
{
	uint64_t hash = 0xcbf29ce484222325;

	for (; *name != '\0'; name++)
		hash = (hash ^ (unsigned char)*name) * 0x100000001b3;
	return (hash ^ hash >> 32);
}

struct address
address_synthetic(const struct network *pool, const char *name)
{
	struct address address;
	uint32_t v4;

	/* The pool's first and last addresses are left out. */
	memcpy(&v4, pool->base.bytes + 12, sizeof(v4));
	v4 = htonl(ntohl(v4) + 1 +
	    name_hash(name) % (((uint64_t)1 << (128 - pool->bits)) - 2));
	address_from_v4(&address, &v4);
	return (address);
}

void
placeholder_make(char dst[PLACEHOLDER_LEN + 1], const char *credential)
{
	snprintf(dst, PLACEHOLDER_LEN + 1, PLACEHOLDER_PREFIX "%016" PRIx64,
	    name_hash(credential));
}
