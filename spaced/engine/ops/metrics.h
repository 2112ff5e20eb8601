#ifndef METRICS_H
#define METRICS_H

/* This node's counters, since the engine started, and its gauges. */

#include "proto/audit.h"
#include "core/request.h"

void metrics_count_event(const char *event);
void metrics_count_start(int from_standby);

/* A request waits for the audit process, which counts the verdicts. */
void metrics_request(struct request *r);
void metrics_answer(const struct audit_verdicts *verdicts);

#endif
