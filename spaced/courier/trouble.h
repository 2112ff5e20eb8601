#ifndef TROUBLE_H
#define TROUBLE_H

/* Why the present job has failed.  Whatever returns -1 has said so here. */

#include "log.h"

int trouble(const char *fmt, ...) PRINTF_LIKE(1, 2); /* returns -1 */
const char *trouble_text(void);

/* Say afterwards that the store is down; and ask whether that was said. */
void trouble_blame_outage(void);
int trouble_is_outage(void);

#endif
