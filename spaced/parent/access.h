#ifndef ACCESS_H
#define ACCESS_H

/* What api and cluster need of the host: keys, certificates and sockets. */

#include "buf.h"
#include "config.h"

/* The bodies of api.h's messages.  All zeros is empty. */
struct access {
	struct buf *clients;
	size_t nclients;
	struct buf tls;
	struct buf node; /* CLUSTER_SETUP */
};

/* Returns -1 with the reason in error. */
int access_read(struct access *access, const char *path,
    const struct config *config, char error[CONFIG_ERROR_SIZE]);
void access_send(const struct access *access, int channel);
void access_free(struct access *access);

/* The same socket each time, so that connections wait through a restart. */
int access_listener(const struct config *config);
int access_node_listener(const struct config *config);

#endif
