#ifndef ENGINE_H
#define ENGINE_H

/* Asking the engine, as an exchange's client and on a connection of its own. */

#include "ipc/attr.h"
#include "exchange.h"

/* value lasts for the call. */
typedef void answer_fn(struct exchange *x, json_t *value);

void engine_init(int channel);

/*
 * Make a request of ctl.h, using up args, and with the exchange's sandbox if it
 * has one.  An error fails the exchange, and a stream goes to its relay.
 */
void engine_ask(
    struct exchange *x, uint32_t type, struct buf *args, answer_fn *fn);
void engine_close(struct exchange *x);

/* An answer_fn that gives the client the value as it is. */
void engine_pass_answer(struct exchange *x, json_t *value);

/*
 * Take an exchange's connection, with its stream, out of it.  The number that
 * is returned must then be given to another exchange, or hung up.
 */
uint32_t engine_detach(struct exchange *x);
void engine_attach(struct exchange *x, uint32_t number);
void engine_hang_up(uint32_t number);

/* Have the audit log say that a request was turned away. */
void engine_report(const struct exchange *x, const char *why);

#endif
