#ifndef TEMPLATE_H
#define TEMPLATE_H

/* The config's templates, each with a snapshot that is ready or being built. */

#include "cell/cell.h"

struct template
{
	TAILQ_ENTRY(template) entry;
	char name[NAME_SIZE];
	enum { TEMPLATE_BUILDING, TEMPLATE_READY, TEMPLATE_FAILED } state;
	char *reason;
	struct snapshot *snapshot; /* or NULL until the accelerator is known */

	/* Private to template.c. */
	struct cell *builder;
	size_t commands_run;
	int built; /* in this run, so a rebuild would not help */
};

/* Apply the config.  settled runs whenever a template is ready or fails. */
void templates_apply(void (*settled)(void));
void templates_stop(void);

/* Every template of the config in force can be found. */
struct template *template_find(const char *name);

/* For pool.c: cell after cell has failed to start from this snapshot. */
void template_pool_failed(struct snapshot *snapshot, const char *why);

#endif
