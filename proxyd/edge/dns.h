#ifndef DNS_H
#define DNS_H

struct guest;

/* Answer the guest's queries: those to this UDP socket, or on a connection. */
void dns_listen(int sock);
void dns_serve(struct guest *guest);

#endif
