#ifndef LIFECYCLE_H
#define LIFECYCLE_H

/* The operations that change a sandbox.  Each answers its request, in time. */

#include "sandbox.h"

void lifecycle_create(struct request *request);
void lifecycle_set(struct request *request);
void lifecycle_pause(struct request *request);
void lifecycle_resume(struct request *request);
void lifecycle_destroy(struct request *request);

/* Try again the creates that wait for a template. */
void lifecycle_templates_settled(void);

/* Pause a running sandbox that is not busy, unasked. */
void lifecycle_halt(struct sandbox *sandbox, const char *reason);

/* Bring an adopted VM into line with its sandbox's record. */
void lifecycle_adopt(struct sandbox *sandbox);

#endif
