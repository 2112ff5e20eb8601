#ifndef IGNORE_H
#define IGNORE_H

/* The patterns of a .dockerignore.  Paths are relative, with no . or .. in
 * them. */

#include <stddef.h>

/* All zeros ignores nothing. */
struct ignore {
	struct ignore_rule *rules;
	size_t count;
};

void ignore_parse(struct ignore *ignore, const char *text);
void ignore_free(struct ignore *ignore);

/* Whether the last pattern that matches path, or a folder above it, is no
 * exception. */
int ignore_matches(const struct ignore *ignore, const char *path);

/* Whether an exception could match something beneath that folder. */
int ignore_may_spare(const struct ignore *ignore, const char *folder);

#endif
