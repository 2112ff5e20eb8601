#ifndef OUTPUT_H
#define OUTPUT_H

/* Standard output, on which no text of others' can drive a terminal. */

#include <stdint.h>

#include <jansson.h>

#include "base/log.h"
#include "base/units.h"

/* Rows of escaped text, printed in columns.  Set columns, and zero the rest. */
struct table {
	size_t columns;
	char **cells;
	size_t count;
};

void table_add(struct table *t, const char *fmt, ...) PRINTF_LIKE(2, 3);
/* How long ago that time in RFC 3339 was. */
void table_add_age(struct table *t, const char *created);
/* Starts a table whose first row is these words. */
struct table table_with_heading(const char *words);
/* Also frees the cells. */
void table_print(struct table *t);

void output_json(const json_t *json);
void output_id(const json_t *object);
void output_ids(const json_t *list);

/* Returns -1, having said why, if any output was lost. */
int output_flush(void);

/* As text_escape(), whole.  The caller frees it. */
char *output_escape(const void *text, size_t len, int flags);

/* An object's member as it is shown: "-" or "0" if it is missing or null. */
const char *field_text(const json_t *object, const char *key);
const char *field_size(
    char dst[UNITS_SIZE], const json_t *object, const char *key);

/* Whether it is in the store or, if that is known, why not. */
const char *field_stored(const json_t *object);

#endif
