#ifndef FILES_H
#define FILES_H

#include "conn.h"

void files_open(struct conn *conn, const struct attrs *request);

#endif
