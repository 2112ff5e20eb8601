#ifndef VALUE_H
#define VALUE_H

/* Ids, environments and JSON values, as the engine's modules share them. */

#include <jansson.h>

#include "base/record.h"
#include "ipc/attr.h"
#include "proto/error.h"
#include "proto/machine.h"

/* Twelve hex digits, of which the first is a decimal one, as no name's is. */
void id_make(char id[ID_SIZE]);
uint64_t id_from(uint64_t token); /* always the same one, as a number */
uint64_t id_number(const char *id);

/* A random number that is not 0. */
uint64_t token_make(void);

/* An environment is a list of A_ENV.  Those of from replace their namesakes. */
void env_merge(struct buf *env, const struct attrs *from);
void env_merge_strings(struct buf *env, const struct strings *from);

/* Whether list sets the variable of this KEY=VALUE. */
int env_sets(const struct attrs *list, const char *variable);

/* A printable copy of anybody's bytes, of at most max. */
char *printable(const void *bytes, size_t len, size_t max);

/* Each is null for NULL, "" or 0. */
json_t *json_text(const char *s);
json_t *json_error(const struct error *error);
json_t *json_time(int64_t ms);

json_t *json_strings(const struct strings *strings);

/* In full, as JSON's numbers would not hold it. */
json_t *json_hex(uint64_t n);

/* n if it is none of them. */
size_t index_of(const char *name, const char *const names[], size_t n);

#endif
