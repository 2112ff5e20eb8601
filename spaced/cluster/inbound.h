#ifndef INBOUND_H
#define INBOUND_H

/* Serving the requests that nodes send to this node's engine. */

void inbound_use_engine(int channel);
void inbound_listen(int listener);

#endif
