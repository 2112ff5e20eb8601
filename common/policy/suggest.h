#ifndef SUGGEST_H
#define SUGGEST_H

/*
 * Rules from a sandbox's lines in the audit log.  The rules are an array of
 * objects with a rule's keys, and two more:
 *
 *	note	What whoever pastes it should know.
 *	off	It must not be pasted unread, so it is shown as a comment.
 */

#include <stdio.h>

#include <jansson.h>

struct suggestion;

struct suggestion *suggestion_new(void);
void suggestion_free(struct suggestion *s);

/* Take in one event, which may hold anything. */
void suggestion_add(struct suggestion *s, const json_t *event);

json_t *suggestion_rules(const struct suggestion *s);

/* How many decisions no rule could be made of. */
size_t suggestion_omitted(const struct suggestion *s);

/* In suggest_paths.c: a new array of few patterns for an object's keys. */
json_t *suggest_paths(json_t *paths);
json_t *suggest_refs(json_t *refs);

/* In suggest_print.c: as a member of "groups" in spaced.yaml. */
void suggest_print(FILE *out, const char *group, json_t *rules);

#endif
