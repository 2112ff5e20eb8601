#ifndef PROTO_BUILD_H
#define PROTO_BUILD_H

/* The names of built templates, and what the host knows of a builder. */

#include "base/buf.h"
#include "base/text.h"

/* A built template's sandboxes name it with this, as no config's can. */
#define BUILT_PREFIX   "localhost/"
#define BUILT_NAME_MAX (NAME_SIZE - sizeof(BUILT_PREFIX))
#define BUILT_TAG      "default" /* where a reference has none */
#define BUILT_TAGS_MAX 64
#define BASES_MAX      16

/* spaceimg gives the image named default this second name. */
#define BUILDER_IMAGE "spaced-builder"

/* These are in a builder, and guest/build says what they are for. */
#define BUILDER_PROGRAM "/run/spaced/bin/build"
#define BUILDER_BASES	"/var/lib/spaced/bases"
#define BUILDER_WORK	"/var/tmp"

/* In an image that the SDKs' steps made: its start and ready commands. */
#define BUILT_SETUP "/.spaced-start"

/* How BUILDER_PROGRAM exits.  After any other status its cache is suspect. */
enum builder_status {
	BUILDER_MADE = 0,
	BUILDER_UNCHANGED = 10, /* the image is the previous build's */
	BUILDER_FAILED = 19,	/* but in no step that a status can name */
	BUILDER_STEP_FAILED,	/* plus its number; the base image is 0 */
	BUILDER_LAST_STEP = 119,
};

/* [localhost/]NAME[:TAG].  A build's id serves as a tag. */
struct reference {
	char name[NAME_SIZE];
	char tag[NAME_SIZE]; /* or empty */
	int has_prefix;
};

/* Returns 0 or -1. */
int reference_parse(struct reference *reference, const char *text);

/* Whether a build may be given that name, or that tag. */
int reference_is_new_name(const char *name);
int reference_is_new_tag(const char *tag);

/* What follows BUILT_PREFIX, or NULL if template lacks that. */
const char *reference_built_name(const char *template);

/* Add a Dockerfile or a list of steps to BUILDER_PROGRAM's ARGs, in pieces. */
void builder_add_text(struct buf *args, const char *text);

#endif
