#ifndef LOG_ENTRY_H
#define LOG_ENTRY_H

/* From a line of the audit log to an entry of E2B's logs. */

#include <stdint.h>

#include <jansson.h>

enum level { LEVEL_DEBUG, LEVEL_INFO, LEVEL_WARN, LEVEL_ERROR, LEVELS };
extern const char *const level_names[LEVELS];

/* Returns NULL if it is no such line. */
json_t *log_entry(const char *line, size_t len, int64_t *ms, enum level *level);

#endif
