#ifndef RELAY_H
#define RELAY_H

/* The channels on which requests come: from control, api and cluster. */

enum relay { RELAY_CONTROL, RELAY_API, RELAY_CLUSTER, RELAYS };

void relay_use(enum relay which, int channel);

/* No request is read before this. */
void relays_start(void);

#endif
