#ifndef PROMETHEUS_H
#define PROMETHEUS_H

/*
 * The engine's metrics in Prometheus's text format.  They come as an object of
 * {"type", "help", "label", "value"} by name, where the value is a number or,
 * given a label, an object of numbers.  Its keys are names, and need no escape.
 */

#include <jansson.h>

#include "base/buf.h"

void prometheus_format(struct buf *out, json_t *metrics);

#endif
