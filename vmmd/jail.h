#ifndef JAIL_H
#define JAIL_H

/*
 * A VMM's root: a read-only tmpfs, in a mount namespace of its own, with files
 * bound into it.  For a forked child in the state folder; failure is fatal.
 */

#include <sys/types.h>

#include "confine/confine.h"

#define JAIL_ENTRIES_MAX 32

enum jail_use { JAIL_READ, JAIL_WRITE, JAIL_RUN };

struct jail {
	int root;
	struct file_rule rules[JAIL_ENTRIES_MAX + 1];
	size_t nrules;
};

void jail_begin(struct jail *jail);

/* Show a file of the state folder at path, an absolute one. */
void jail_add_file(
    struct jail *jail, const char *path, const char *file, enum jail_use use);
void jail_add_pin(struct jail *jail, const char *path, uint64_t pin);

/* Show the file that is a detached mount's root, and close the mount. */
void jail_add_mount(
    struct jail *jail, const char *path, int mount, enum jail_use use);

/* Show a file or folder of the host at its own path, if there is one. */
void jail_add_host(struct jail *jail, const char *path, enum jail_use use);
void jail_add_device(struct jail *jail, const char *path, dev_t dev);

/* Move in, become uid, and give up all but the uses named. */
void jail_enter(struct jail *jail, uid_t uid);

#endif
