#ifndef CONFIG_H
#define CONFIG_H

/* spaced.yaml(5), parsed and checked, with every default filled in. */

#include <sys/types.h>
#include <sys/socket.h>

#include <stdint.h>

#define CONFIG_PATH	    "/etc/spaced/spaced.yaml"
#define CONFIG_SIZE_MAX	    (1 << 20)
#define CONFIG_ERROR_SIZE   1024
#define VOLUMES_MAX	    8
#define CPUS_MAX	    32
#define MEMORY_MIN	    ((uint64_t)64 << 20)
#define MEMORY_MAX	    ((uint64_t)1 << 40)
#define DISK_MIN	    ((uint64_t)16 << 20)
#define DISK_MAX	    ((uint64_t)8 << 40)
#define SANDBOXES_MAX	    2000
#define POOL_MAX	    256
#define KERNEL_OPTIONS_SIZE 512
#define DOMAIN_MAX	    230 /* leaves room for a port and an id */
#define TEMPLATE_MEMORY	    ((uint64_t)512 << 20) /* by default */
#define TEMPLATE_DISK	    ((uint64_t)8 << 30)
#define ROOT_CLIENT	    "root" /* owns what root makes; no client's name */

enum vmm_driver { DRIVER_AUTO, DRIVER_QEMU, DRIVER_FIRECRACKER };
enum vmm_accel { ACCEL_AUTO, ACCEL_KVM, ACCEL_EMULATE };

struct strings {
	char **v;
	size_t n;
};

/* Of a sandbox.  Memory and disk are in bytes, and are whole MiB. */
enum size { SIZE_CPUS, SIZE_MEMORY, SIZE_DISK, SIZES };
extern const char *const size_names[SIZES];

struct volume_config {
	char *path; /* in the guest */
	char *image;
};

struct template_config {
	char *name;
	int line;
	char *image;
	uint32_t cpus;
	uint64_t memory; /* bytes, whole MiB */
	uint64_t disk;	 /* likewise */
	uint32_t pool, pool_max;
	int durable;
	int has_systemd;
	struct strings env; /* KEY=VALUE */
	struct volume_config *volumes;
	size_t nvolumes;
	struct strings setup;	/* shell commands */
	uint64_t setup_timeout; /* milliseconds, for each */
	struct strings setup_groups;
	struct {
		uint64_t checkpoint; /* milliseconds; 0 without a supervisor */
		char *health;	     /* a shell command, or NULL */
		uint64_t interval, timeout;
		uint32_t keep;
	} supervise;
	struct {
		int is_on; /* for its sandboxes, unless a create says otherwise
			    */
		uint32_t keep;
	} history;
};

#define HISTORY_KEEP 100 /* steps, by default */

/* For limits.memory and limits.disk: the engine derives it from the host. */
#define LIMIT_AUTO 0

/* The limits of each of a client's builds. */
struct build_config {
	uint64_t disk;	  /* 0 if the client may not build */
	uint64_t timeout; /* milliseconds */
};

struct client_config {
	char *name;
	int line;
	char *unix_group;   /* a name or a number, or NULL */
	gid_t gid;	    /* (gid_t)-1 until the parent looks it up */
	char *api_key_file; /* or NULL */
	struct strings templates;
	struct strings images;
	uint64_t max[SIZES]; /* each is 0 if it is not given */
	uint64_t volumes;    /* the sum of their sizes */
	struct strings groups;
	struct strings default_groups;
	struct strings approves; /* for the sandboxes of these clients */
	uint32_t sandboxes;	 /* limits.sandboxes if not given */
	int has_limit; /* it was given, and so holds across a cluster */
	int metrics;
	int has_public_ports;
	struct build_config build;
};

struct cluster_config {
	char *node; /* NULL for no cluster */
	char *name; /* of the cluster, which begins its keys in etcd */
	char *listen;
	struct sockaddr_storage address;
	struct strings etcd; /* URLs */
	uint64_t lease;	     /* milliseconds */
	char *tls_ca, *tls_cert, *tls_key;
	char *store_url;      /* NULL for no store; it ends with no slash */
	int store_is_virtual; /* the bucket is in the URL's host */
	char *store_key_file, *store_region;
	char *store_ca_file; /* or NULL */
	char *snapshot_key_file;
};

struct config {
	char *socket;
	char *state_dir;
	char *image_dir;
	char *audit_log;
	uid_t uid_base;	       /* the first of UID_BLOCK, or 0 for auto */
	uint64_t stop_timeout; /* milliseconds */
	struct {
		enum vmm_driver driver;
		enum vmm_accel accel;
		char *path;			  /* or NULL */
		uint64_t disk_rate, network_rate; /* bytes a second, or 0 */
		char kernel_options[KERNEL_OPTIONS_SIZE];
	} vmm;
	struct {
		uint32_t sandboxes;
		uint64_t memory;
		uint64_t disk;
	} limits;
	struct template_config *templates; /* "default" if none is given */
	size_t ntemplates;
	struct client_config *clients;
	size_t nclients;
	struct {
		char *listen; /* NULL for no API */
		struct sockaddr_storage address;
		char *cert, *key; /* or both NULL */
		char *domain;	  /* NAME[:PORT], or NULL */
	} api;
	struct cluster_config cluster;
	struct egress *egress; /* egress.h */
};

/*
 * Touches no file, so that a confined process can call it.  Returns NULL with
 * "path:line: reason" in error.
 */
struct config *config_parse(const char *path, const void *text, size_t len,
    char error[CONFIG_ERROR_SIZE]);
void config_free(struct config *config);

const struct template_config *config_template(
    const struct config *config, const char *name);
const struct client_config *config_client(
    const struct config *config, const char *name);

/* strings_add() takes s over. */
void strings_add(struct strings *list, char *s);
void strings_free(struct strings *list);
int strings_contain(const struct strings *list, const char *s);

/* ADDRESS:PORT.  Returns whether it is a loopback address, or -1. */
int config_address(const char *text, struct sockaddr_storage *address);

#endif
