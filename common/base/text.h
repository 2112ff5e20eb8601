#ifndef TEXT_H
#define TEXT_H

#include <stddef.h>
#include <stdint.h>

#define NAME_SIZE 64 /* a name and its NUL */
#define TIME_SIZE 32

#define TEXT_KEEP_LINES 0x1 /* let newlines and tabs through */

/*
 * Copy src as printable UTF-8, writing any other byte as \xNN.  The result is
 * cut to fit and always terminated; 4 * len + 1 bytes hold it whole.  Returns
 * its length.
 */
size_t text_escape(
    char *dst, size_t size, const void *src, size_t len, int flags);

/* Whether text_escape() would leave s as it is. */
int text_is_printable(const char *s);

/* Up to 63 letters, digits, '.', '_' and '-', led by a letter or digit. */
int text_is_name(const char *s);

/* Whether text begins with prefix; and what follows the prefix, or NULL. */
int text_begins(const char *text, const char *prefix);
const char *text_after(const char *text, const char *prefix);

/* Milliseconds since 1970 as RFC 3339, in UTC. */
void text_time(char dst[TIME_SIZE], int64_t ms);

#endif
