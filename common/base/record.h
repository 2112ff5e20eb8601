#ifndef BASE_RECORD_H
#define BASE_RECORD_H

/*
 * Reading the members of a JSON object.  A member that is missing or of another
 * type reads as "" or 0, and so does every member of a NULL record.
 */

#include <stddef.h>
#include <stdint.h>

#include <jansson.h>

const char *record_text(const json_t *record, const char *key);
int64_t record_number(const json_t *record, const char *key);
int record_flag(const json_t *record, const char *key);

/* A number that was stored as hex digits, since JSON's would not hold it. */
uint64_t record_hex(const json_t *record, const char *key);

/* Copies as many whole characters of the text as fit, and a NUL. */
void record_copy(char *dst, size_t size, const json_t *record, const char *key);

/* Whether the member reads as this text. */
int record_is(const json_t *record, const char *key, const char *text);

/* Whether an array, which may be NULL, has this text among its items. */
int record_list_has(const json_t *list, const char *text);

/* These read a member that is missing or of another type as otherwise. */
const char *record_text_or(
    const json_t *record, const char *key, const char *otherwise);
int64_t record_number_or(
    const json_t *record, const char *key, int64_t otherwise);

#endif
