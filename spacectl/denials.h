#ifndef DENIALS_H
#define DENIALS_H

#include <stdint.h>

/* Say on standard error what was denied since then, a time of monotonic_ms().
 */
void denials_report(const char *sandbox, int64_t since);

#endif
