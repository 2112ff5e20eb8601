#ifndef LOG_SEARCH_H
#define LOG_SEARCH_H

#include <stddef.h>

/*
 * Whether a line of the audit log has every word of search, in either case.
 * A word is looked for in the line's values, and in its request as it is shown:
 * "denied host:port/path?query".  One with "=" also finds "field=value".
 */
int log_search(const char *line, size_t len, const char *search);

#endif
