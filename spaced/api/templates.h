#ifndef TEMPLATES_H
#define TEMPLATES_H

/* The engine's builds in E2B's words. */

#include "proto/build.h"
#include "exchange.h"

#define REFERENCE_SIZE (2 * NAME_SIZE)

/* A build's id, as the UUID that the SDKs want. */
json_t *template_build_id(const char *id);

/* The id in such a UUID, or NULL. */
const char *template_parse_build_id(const char *uuid);

/* From [TEAM/]NAME[:TAG], where TAG may be such a UUID.  Returns 0 or -1. */
int template_parse(struct reference *reference, const char *text);
const char *template_format(
    char text[REFERENCE_SIZE], const struct reference *reference);

/* As template_parse(), but it fails the exchange with that status. */
int template_named(struct exchange *x, struct reference *reference,
    const char *text, unsigned int status);

/* Add the request's tags to args. */
void template_add_tags(const struct exchange *x, struct buf *args);

const char *template_build_status(const json_t *build);

/* snapshots.c: forget the snapshot that is the subject, or answer 404. */
void snapshot_forget(struct exchange *x);

#endif
