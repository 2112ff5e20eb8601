#ifndef QUERY_H
#define QUERY_H

/* The requests that change nothing. */

#include "core/request.h"

void query_list(struct request *request);
void query_show(struct request *request);
void query_console(struct request *request);
void query_status(struct request *request);
void query_audit(struct request *request);

#endif
