#ifndef INBOUND_H
#define INBOUND_H

/* What other nodes ask of this one's engine. */

void inbound_use_engine(int channel);
void inbound_listen(int listener);

#endif
