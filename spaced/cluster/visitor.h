#ifndef VISITOR_H
#define VISITOR_H

/* What other nodes ask of this one's engine. */

void visitors_use_engine(int channel);
void visitors_listen(int listener);

#endif
