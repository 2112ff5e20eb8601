#ifndef MASK_PATTERN_H
#define MASK_PATTERN_H

/* Finding what looks like a secret in a command, by its shape alone. */

#include <stddef.h>

#define MASK_PATTERN_MAX (16 << 10) /* bytes; all later text is marked */

/*
 * Set marks[i] for each text[i] that is to be hidden.  The text is one string,
 * or a command's arguments with a NUL between them.
 */
void mask_pattern_mark(const char *text, unsigned char *marks, size_t len);

/* Whether a value of this name, such as "api_key", is taken for a secret. */
int mask_pattern_is_secret_name(const char *name);

#endif
