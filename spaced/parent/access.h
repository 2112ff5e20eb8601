#ifndef ACCESS_H
#define ACCESS_H

/* What api and cluster need of the host: keys, certificates and sockets. */

#include "base/buf.h"
#include "config/config.h"
#include "couriers.h"

/* The bodies of api.h's messages.  All zeros is empty. */
struct access {
	struct buf *clients;
	size_t nclients;
	struct buf tls;
	struct buf node; /* CLUSTER_SETUP */
	struct courier_setup couriers;
};

/* Returns -1 with the reason in error. */
int access_read(struct access *access, const char *path,
    const struct config *config, char error[CONFIG_ERROR_SIZE]);
void access_free(struct access *access);

/* A file of less than max bytes; what is the config's name for it. */
int access_read_file(const char *what, const char *path, size_t max,
    struct buf *text, char error[CONFIG_ERROR_SIZE]);

/* The same socket each time, so that connections wait through a restart. */
int access_listener(const struct config *config);
int access_node_listener(const struct config *config);

#endif
