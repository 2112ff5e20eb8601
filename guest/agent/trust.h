#ifndef TRUST_H
#define TRUST_H

/* Having the guest's programs trust the gateway's CA. */

#include "ipc/attr.h"

/* After a boot: take up what the disk holds from an earlier trust_set(). */
void trust_init(void);

/* pem is text.  The workload's files cannot make this fail. */
void trust_set(const char *pem);

/* An ENV for each program that looks past the system's store. */
struct attrs trust_environment(void);

#endif
