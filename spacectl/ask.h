#ifndef ASK_H
#define ASK_H

/*
 * Commands that come down to a request and its answer, which is printed as JSON
 * or else with print, if that is not NULL.  Any outside writes that it names
 * are warned of.  Each returns 0 or FAILED.
 */

#include <jansson.h>

#include "args.h"

int ask(const struct args *args, uint32_t type, struct buf *request,
    void (*print)(const json_t *));

/* About the sandbox of the first word, with all the command's options. */
int ask_about(
    const struct args *args, uint32_t type, void (*print)(const json_t *));

/*
 * Once for each of names, which end with NULL, under key.  A failure does not
 * stop the rest.  Prints the ids of those that succeeded.
 */
int ask_each(const struct args *args, uint32_t type, uint32_t key,
    const char *const *names);

/* The same, with those options in each request, and another way to print. */
int ask_each_then(const struct args *args, uint32_t type, uint32_t key,
    const char *const *names, option_set options,
    void (*print)(const json_t *));

#endif
