/* The kernel's account of a VMM's mappings, which are the VMM's to choose. */

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "maps.h"

static int
take_number(const char **p, int base, char follower, uint64_t *n)
{
	char *end;

	if (!isxdigit((unsigned char)**p))
		return (0);
	*n = strtoull(*p, &end, base);
	*p = end + (*end == follower);
	return (*end == follower);
}

int
maps_parse(const char *p, struct mapping *m)
{
	static const char private[] = "rw-p ";
	uint64_t end, device;

	if (!take_number(&p, 16, '-', &m->address) ||
	    !take_number(&p, 16, ' ', &end) || end <= m->address ||
	    strncmp(p, private, strlen(private)) != 0)
		return (0);
	p += strlen(private);
	m->len = end - m->address;
	return (take_number(&p, 16, ' ', &m->offset) &&
	    take_number(&p, 16, ':', &device) &&
	    take_number(&p, 16, ' ', &device) &&
	    take_number(&p, 10, ' ', &m->inode) && m->inode != 0);
}
