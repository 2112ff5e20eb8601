#ifndef WRITES_H
#define WRITES_H

/* Requests that may have changed something outside a sandbox. */

#include <jansson.h>

#define WRITE_INDENT "  outside: " /* beneath a step */

/* One of them, on one line.  The caller frees it. */
char *write_describe(const json_t *write);

/* For each that an answer has as not undone, a newline and a text.  Likewise.
 */
char *writes_describe(const json_t *answer);

/* The same, on standard error. */
void writes_warn(const json_t *answer);

#endif
