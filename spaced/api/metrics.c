/* For Prometheus.  The engine decides which clients may ask. */

#include "base/prometheus.h"
#include "proto/ctl.h"
#include "engine.h"
#include "route.h"

static void
on_metrics(struct exchange *x, json_t *metrics)
{
	struct buf text = { 0 };

	prometheus_format(&text, metrics);
	exchange_send(x, 200, text.data, text.len);
	exchange_end(x);
	buf_free(&text);
}

static void
scrape(struct exchange *x)
{
	engine_ask(x, CTL_METRICS, &(struct buf){ 0 }, on_metrics);
}

const struct route metrics_routes[] = {
	{ "GET", "/prometheus", scrape, ROUTE_BEARER, DIALECT_TEXT },
	{ 0 },
};
