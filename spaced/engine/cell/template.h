#ifndef TEMPLATE_H
#define TEMPLATE_H

/* The config's templates, each with its snapshot or the making of one. */

#include "cell/cell.h"

struct template
{
	TAILQ_ENTRY(template) entry;
	char name[NAME_SIZE];
	enum { TEMPLATE_BUILDING, TEMPLATE_READY, TEMPLATE_FAILED } state;
	char *reason;
	struct snapshot *snapshot; /* or NULL until the accelerator is known */

	/* template.c's */
	struct cell *builder;
	size_t commands_run;
	int built; /* in this run, so that building again would not help */
};

/*
 * Bring the templates into line with the config.  settled runs whenever one
 * stops building.
 */
void templates_apply(void (*settled)(void));
void templates_stop(void);

/* There is one for each of the config's. */
struct template *template_find(const char *name);

/* For pool.c: cell after cell has failed to start from this snapshot. */
void template_pool_failed(struct snapshot *snapshot, const char *why);

#endif
