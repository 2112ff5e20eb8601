/* Requests for what sandboxes have used, which E2B calls their metrics. */

#include "base/record.h"
#include "base/units.h"
#include "base/util.h"
#include "proto/ctl.h"
#include "engine.h"
#include "route.h"

static json_t *
sample_json(json_t *sample)
{
	int64_t ms = record_number(sample, "time");
	char time[TIME_SIZE];

	text_time(time, ms);
	return (json_pack("{ss sI sO? sO? sO? sO? sO? sO? sO?}", "timestamp",
	    time, "timestampUnix", (json_int_t)(ms / 1000), "cpuCount",
	    json_object_get(sample, "cpus"), "cpuUsedPct",
	    json_object_get(sample, "busy"), "memTotal",
	    json_object_get(sample, "memory"), "memUsed",
	    json_object_get(sample, "memory_used"), "memCache",
	    json_object_get(sample, "memory_cached"), "diskTotal",
	    json_object_get(sample, "disk"), "diskUsed",
	    json_object_get(sample, "disk_used")));
}

static void
on_samples(struct exchange *x, json_t *samples)
{
	const char *from = route_text(x->params, "start");
	const char *to = route_text(x->params, "end");
	uint64_t start = 0, end = INT64_MAX, second;
	json_t *list, *sample;
	size_t i;

	if ((from != NULL && units_parse_number(from, 0, INT64_MAX, &start)) ||
	    (to != NULL && units_parse_number(to, 0, INT64_MAX, &end))) {
		exchange_fail(x, 400, "start and end are seconds since 1970");
		return;
	}
	list = json_array();
	json_array_foreach(samples, i, sample)
		if ((second = record_number(sample, "time") / 1000) >= start &&
		    second <= end)
			json_array_append_new(list, sample_json(sample));
	exchange_reply(x, 200, list);
}

static void
history(struct exchange *x)
{
	engine_ask(x, CTL_SAMPLES, &(struct buf){ 0 }, on_samples);
}

/* It would otherwise be taken for a sandbox of that name. */
static void
refuse_many(struct exchange *x)
{
	exchange_fail(x, 501,
	    "GET /sandboxes/metrics is not supported by spaced; ask for each "
	    "sandbox's");
}

const struct route usage_routes[] = {
	{ "GET", "/sandboxes/*/metrics", history, ROUTE_SANDBOX, DIALECT_REST,
	    NULL, "start:s end:s" },
	{ "GET", "/sandboxes/metrics", refuse_many, 0, DIALECT_REST, NULL,
	    "sandbox_ids:s" },
	{ 0 },
};
