#ifndef INSPECTOR_H
#define INSPECTOR_H

#include "../conn.h"

/* In an inspector, this serves every request. */
conn_open_fn inspector_request;

#endif
