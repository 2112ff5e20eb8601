#ifndef BUILDING_H
#define BUILDING_H

/*
 * A build under way, as build.c and build_run.c share it.  Its builder boots,
 * waits for its client's files, is given its bases, runs BUILDER_PROGRAM, hands
 * over the image and ends.  A template is then made of that image.
 */

#include "cell/worker.h"
#include "sandbox/build.h"
#include "ops/ops.h"

/* An image of this host that a build starts from. */
struct base {
	uint64_t pin;
	int fd;
};

struct building {
	struct build *build;
	struct sandbox *builder; /* NULL once it has ended */
	struct op *op;		 /* that occupies it, from the start on */
	uid_t uid;
	uint64_t timeout; /* milliseconds */
	int64_t deadline; /* monotonic */
	struct event *limit, *look;
	uint64_t uses; /* the builder's, when the limit was last looked at */

	struct buf args; /* of BUILDER_PROGRAM */
	struct base bases[BASES_MAX];
	size_t nbases, given;
	uint64_t pin;		/* for the image, if that is a new one */
	struct snapshot *cache; /* what the builder leaves, if it is kept */
	int is_pruned; /* so its cache, which rests on the old one, is not kept
			*/
	struct worker worker;
	int awaits_template;
	struct error *error; /* the first */
	int is_own_fault;    /* the log's last line says why it failed */
};

/* build_run.c */
void building_make_template(struct building *building);

/* build.c.  The build has failed if it has an error.  This frees building. */
void building_end(struct building *building);

/* How a builder sandbox ended or was halted, as the build's error. */
const struct error *building_lost(const struct sandbox *builder);

#endif
