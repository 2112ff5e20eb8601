#ifndef READER_H
#define READER_H

#include "proto/audit.h"

/* Answer a request on sock, which the reader owns. */
void reader_start(int sock, const struct audit_read *request);

/* The log has grown: tell those who follow it. */
void readers_wake(void);

#endif
