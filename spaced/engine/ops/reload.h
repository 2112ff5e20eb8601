#ifndef RELOAD_H
#define RELOAD_H

/* Reloads, one at a time: the parent reads the config when it is asked to. */

#include "ipc/peer.h"
#include "core/request.h"

/* None begins before this: its end sweeps the pins that no snapshot needs. */
void reload_start(struct peer *parent);

void reload_request(struct request *request);
void reload_hangup(void);

/* The parent has answered: with a config, now in force, or with this error. */
void reload_done(const char *error);

#endif
