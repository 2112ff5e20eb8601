#ifndef FORM_H
#define FORM_H

/* The small languages of a request.  Nothing here does I/O. */

#include <stdint.h>

#include <jansson.h>

#include "base/buf.h"

/* Undo percent-encoding in place.  Returns -1 for a bad escape or a NUL. */
int form_unescape(char *s);

/*
 * key=value&... as an object of strings, or NULL.  Only state may repeat, and
 * its values are joined by commas.
 */
json_t *form_parse_query(const char *query);

/* RFC 3339, as milliseconds since 1970. */
int form_parse_time(const char *s, int64_t *ms);

/* The name in "Basic ...", to be freed, or NULL. */
char *form_parse_user(const char *authorization);

/* Whether a Content-Type is that type, with whatever parameters. */
int form_is_type(const char *content_type, const char *type);
int form_parse_boundary(const char *content_type, char *boundary, size_t max);

/* At least as many as parsing that JSON would make. */
size_t form_count_values(const unsigned char *text, size_t len);

/*
 * Hold an object against a list such as "path:s depth:n".  The types are s
 * for a string, n for a whole number below 2^32, b for a boolean, o for an
 * object, m for a map of strings, l for a list of them and v for a list of
 * anything.  Null is as good as absent.  So is a false or empty value of a key
 * that is not listed, as SDKs send for each new feature, unless it would take
 * something away.  Returns the first key at fault or NULL, and sets *wanted: to
 * NULL if it is not listed.
 */
const char *form_check(json_t *object, const char *list, const char **wanted);

#endif
