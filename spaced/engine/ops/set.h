#ifndef SET_H
#define SET_H

/* A sandbox's name, labels and timers; and its end. */

#include "sandbox/op.h"

void set_start(struct op *op);
void destroy_start(struct op *op);

/* Replace *labels, which is lent and may be NULL, with an edited copy. */
const struct error *labels_edit(
    json_t **labels, const struct request *request, int empty_removes);

/* Whether a sandbox of that client's other than own has name, if not NULL. */
const struct error *name_is_taken(
    const char *client, const char *name, const struct sandbox *own);

#endif
