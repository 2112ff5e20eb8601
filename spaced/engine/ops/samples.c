/*
 * What sandboxes use over time, by their guests' own account, for the API's
 * metrics.  Asking wakes a guest, so only those of clients with a key are asked
 * unbidden, and an idle one ever more seldom.
 */

#include <sys/param.h>

#include <stdlib.h>
#include <string.h>

#include "ipc/loop.h"
#include "proto/agent.h"
#include "sandbox/stream.h"
#include "ops/ops.h"

/* In milliseconds. */
#define PERIOD	   5000
#define PERIOD_MAX 80000
#define FRESH	   1000
#define GAUGE_WAIT 5000

#define BUSY	    5 /* per cent of one processor */
#define SAMPLES_MAX 1024

struct sample {
	int64_t time;
	double busy;
	struct agent_gauge gauge;
};

struct sampler {
	struct event *timer;
	struct sample *samples;
	size_t count;
	uint64_t cell; /* the serial of the one that gave the last sample */
	uint64_t uses;
	int64_t asked_at, period;
	int is_asking;
	struct requests awaiting;
};

static json_t *
size_json(uint64_t n)
{
	return (json_integer(n & INT64_MAX));
}

static void
reply_samples(struct request *r)
{
	const struct sampler *s = r->sandbox->sampler;
	json_t *list = json_array();
	const struct agent_gauge *g;

	for (size_t i = 0; s != NULL && i < s->count; i++) {
		g = &s->samples[i].gauge;
		json_array_append_new(list,
		    json_pack("{sI so sf so so so so so}", "time",
			(json_int_t)s->samples[i].time, "cpus",
			size_json(g->cpus), "busy", s->samples[i].busy,
			"memory", size_json(g->memory), "memory_used",
			size_json(g->memory_used), "memory_cached",
			size_json(g->memory_cached), "disk", size_json(g->disk),
			"disk_used", size_json(g->disk_used)));
	}
	request_reply(r, list);
}

/* Every other sample of the older half goes, so all of its life is covered. */
static void
thin(struct sampler *s)
{
	size_t kept = 0;

	for (size_t i = 0; i < s->count; i++)
		if (i >= SAMPLES_MAX / 2 || i % 2 == 0)
			s->samples[kept++] = s->samples[i];
	s->count = kept;
}

/* Per cent of all its processors, since the last sample if that is known. */
static double
busy_since(const struct agent_gauge *last, const struct agent_gauge *g)
{
	if (last == NULL || g->ticks <= last->ticks ||
	    g->busy_ticks < last->busy_ticks)
		return (MIN(g->busy, 100));
	return (MIN(100.0,
	    100.0 * (g->busy_ticks - last->busy_ticks) /
		(g->ticks - last->ticks)));
}

static void
add(struct sandbox *sb, const struct agent_gauge *g)
{
	struct sampler *s = sb->sampler;
	const struct sample sample = { wall_ms(),
		busy_since(s->count > 0 && s->cell == sb->cell->serial ?
			&s->samples[s->count - 1].gauge :
			NULL,
		    g),
		*g };

	if (s->count == SAMPLES_MAX)
		thin(s);
	s->samples = xreallocarray(s->samples, s->count + 1, sizeof(sample));
	s->samples[s->count++] = sample;
	s->cell = sb->cell->serial;
	if (sample.busy * sb->cpus >= BUSY)
		s->period = PERIOD;
}

static void
on_reading(void *arg, struct reply *reply)
{
	struct sandbox *sb = arg;
	struct sampler *s = sb->sampler;
	struct agent_gauge gauge;
	struct request *r;

	s->is_asking = 0;
	if (reply->error == NULL && reply->len == sizeof(gauge) &&
	    sb->cell != NULL)
		add(sb, memcpy(&gauge, reply->data, sizeof(gauge)));
	while ((r = TAILQ_FIRST(&s->awaiting)) != NULL) {
		TAILQ_REMOVE(&s->awaiting, r, entry);
		reply_samples(r);
	}
}

/* Returns whether an answer is to come. */
static int
ask(struct sandbox *sb)
{
	struct sampler *s = sb->sampler;

	if (!s->is_asking && sb->state == SANDBOX_RUNNING &&
	    TAILQ_EMPTY(&sb->running) && sb->cell->state == CELL_READY) {
		s->is_asking = 1;
		s->asked_at = monotonic_ms();
		call_agent(
		    sb->cell, AGENT_GAUGE, NULL, GAUGE_WAIT, on_reading, sb);
	}
	return (s->is_asking);
}

static void
on_tick(int fd UNUSED, short what UNUSED, void *arg)
{
	struct sandbox *sb = arg;
	struct sampler *s = sb->sampler;

	if (s->uses != sb->uses || stream_is_in_use(sb))
		s->period = PERIOD;
	s->uses = sb->uses;
	if (monotonic_ms() - s->asked_at > s->period - FRESH && ask(sb))
		s->period = MIN(2 * s->period, PERIOD_MAX);
	samples_review(sb);
}

static struct sampler *
sampler_of(struct sandbox *sb)
{
	if (sb->sampler == NULL) {
		sb->sampler = xcalloc(1, sizeof(*sb->sampler));
		sb->sampler->timer = loop_timer(on_tick, sb);
		sb->sampler->period = PERIOD;
		TAILQ_INIT(&sb->sampler->awaiting);
	}
	return (sb->sampler);
}

void
samples_review(struct sandbox *sb)
{
	const struct client_config *client = config_client(config, sb->client);

	if (sb->state == SANDBOX_RUNNING && client != NULL &&
	    client->api_key_file != NULL && !this_node.is_stopping &&
	    !event_pending(sampler_of(sb)->timer, EV_TIMEOUT, NULL))
		loop_add(sb->sampler->timer, PERIOD);
}

static void
samples_start(struct op *op)
{
	struct request *r = op_take_request(op);
	struct sandbox *sb = op->sandbox;
	struct sampler *s = sampler_of(sb);

	op_done(op, NULL);
	if ((s->is_asking || monotonic_ms() - s->asked_at > FRESH) && ask(sb))
		TAILQ_INSERT_TAIL(&s->awaiting, r, entry);
	else
		reply_samples(r);
}

void
samples_request(struct request *r)
{
	op_request(r, OP_SYNC, samples_start);
}

void
samples_free(struct sandbox *sb)
{
	if (sb->sampler == NULL)
		return;
	loop_free(&sb->sampler->timer);
	free(sb->sampler->samples);
	free(sb->sampler);
}
