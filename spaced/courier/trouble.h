#ifndef TROUBLE_H
#define TROUBLE_H

/* Why the present job has failed.  Whatever returns -1 has said so here. */

#include "base/log.h"

int trouble(const char *fmt, ...) PRINTF_LIKE(1, 2); /* returns -1 */
const char *trouble_text(void);

enum blame {
	BLAME_JOB,
	BLAME_OUTAGE,  /* any other job would fail too */
	BLAME_DAMAGE,  /* the store does not have the snapshot whole */
	BLAME_FOREIGN, /* the object is of another key, or another format */
};

/* Say afterwards that it is not just the job's own; and ask what was said. */
int trouble_blame(enum blame what); /* returns -1 */
enum blame trouble_blamed(void);

#endif
