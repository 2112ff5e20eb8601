#ifndef RELAY_H
#define RELAY_H

/* The channels on which requests come: from control, api and cluster. */

void relay_use_control(int channel);
void relay_use_api(int channel);
void relay_use_cluster(int channel);

/* No request is read before this. */
void relays_start(void);

#endif
