#ifndef METRICS_H
#define METRICS_H

/* This node's counters, since the engine started, and its gauges. */

#include "core/request.h"

void metrics_request(struct request *request);

#endif
