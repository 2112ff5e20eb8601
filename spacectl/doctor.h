#ifndef DOCTOR_H
#define DOCTOR_H

#include <jansson.h>

/* An array of doctor's findings.  status is the daemon's, or NULL. */
json_t *doctor_check(const json_t *status);

#endif
