#ifndef MAPS_H
#define MAPS_H

#include <stdint.h>

/* A private, writable mapping of a file. */
struct mapping {
	uint64_t address, len, offset, inode;
};

/* Whether this line of /proc/PID/maps is one. */
int maps_parse(const char *line, struct mapping *mapping);

#endif
