#ifndef GAUGE_H
#define GAUGE_H

#include "conn.h"

void gauge_open(struct conn *conn, const struct attrs *request);

#endif
