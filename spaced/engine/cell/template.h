#ifndef TEMPLATE_H
#define TEMPLATE_H

/*
 * The config's templates, each with a snapshot that is ready or being built.  A
 * variant is one of them with another image or size.  It is built when a client
 * first asks for it, and is kept while there is room for it in the list, from
 * one run to the next too.  What a client has built is started as a variant
 * too, of no template of the config's.
 */

#include "cell/cell.h"

struct shape {
	char image[NAME_SIZE];
	uint64_t sizes[SIZES];
	uint64_t pin; /* of a built image; or 0, for image_dir's of that name */
};

/* A template that a client has built. */
struct blueprint {
	char name[NAME_SIZE];
	struct shape shape;
	int has_setup;
	json_t *groups;		   /* for that setup */
	struct snapshot *snapshot; /* that its build keeps */
	int is_new; /* its build is under way, and so waits for no other variant
		     */
};

struct template
{
	TAILQ_ENTRY(template) entry;
	char name[NAME_SIZE];
	enum { TEMPLATE_BUILDING, TEMPLATE_READY, TEMPLATE_FAILED } state;
	char *reason;
	struct snapshot *snapshot; /* or NULL until the accelerator is known */
	int is_variant;

	/* Private to template.c. */
	struct shape shape;	    /* a variant's */
	char client[NAME_SIZE];	    /* who first asked for it */
	struct template_config own; /* if its shape has a pin */
	int64_t failed_at;
	struct cell *builder;
	size_t commands_run;
	int built; /* in this run, so a rebuild would not help */
};

/* Apply the config.  settled runs whenever a template is ready or fails. */
void templates_apply(void (*settled)(void));
void templates_stop(void);

/* Every template of the config in force can be found. */
struct template *template_find(const char *name);

/*
 * Replace *template, which is ready, with its variant of that shape, unless it
 * has that shape itself.  A client has one variant built at a time, and gets
 * that one to wait for meanwhile.  If refusal is not NULL, no build begins, and
 * it is returned instead.
 */
const struct error *template_vary(const struct template **template,
    const struct shape *shape, const char *client, const struct error *refusal);

/* As template_vary(), for a built image.  Its snapshot is used if it holds. */
const struct error *template_from(const struct template **template,
    const struct blueprint *blueprint, const char *client,
    const struct error *refusal);

/* No build has that image any longer. */
void templates_forget_image(uint64_t pin);

/* The memory of the VMs that are building variants. */
uint64_t templates_memory(void);

/* For pool.c: cell after cell has failed to start from this snapshot. */
void template_pool_failed(struct snapshot *snapshot, const char *why);

#endif
