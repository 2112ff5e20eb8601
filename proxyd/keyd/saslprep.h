#ifndef SASLPREP_H
#define SASLPREP_H

#include "base/buf.h"

/*
 * Put in prepared, which is empty, the form of a password that PostgreSQL uses.
 * The password holds no NUL.  Returns -1 if that form is over max bytes.
 */
int saslprep(const struct buf *password, size_t max, struct buf *prepared);

#endif
