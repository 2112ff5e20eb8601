#ifndef VOLUME_FILES_H
#define VOLUME_FILES_H

#include "conn.h"

void volume_files_open(struct conn *conn, const struct attrs *request);

#endif
