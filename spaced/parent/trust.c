/* Root: opening the files that keyd needs besides the credentials'. */

#include <sys/mman.h>
#include <sys/stat.h>

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "policy/egress.h"
#include "proto/gateway.h"
#include "secret.h"
#include "state.h"
#include "trust.h"

static const char *const system_roots[] = {
	"/etc/ssl/certs/ca-certificates.crt",
	"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
	"/etc/pki/tls/certs/ca-bundle.crt",
	"/etc/ssl/ca-bundle.pem",
	"/etc/ssl/cert.pem",
};

const char *
trust_system_roots(void)
{
	for (size_t i = 0; i < nitems(system_roots); i++)
		if (access(system_roots[i], F_OK) == 0)
			return (system_roots[i]);
	return (NULL);
}

/* Guests come to trust what is written to it, so its name must last too. */
static int
create_durably(const char *path, mode_t mode)
{
	char *copy = xstrdup(path);
	int dir = -1, fd = -1;

	if (state_make_parents(path) == -1 ||
	    (fd = open(path,
		 O_RDWR | O_APPEND | O_CREAT | O_NOFOLLOW | O_CLOEXEC, mode)) ==
		-1 ||
	    fchmod(fd, mode) == -1 ||
	    (dir = open(dirname(copy), O_RDONLY | O_CLOEXEC)) == -1 ||
	    fsync(dir) == -1)
		fd_close(&fd);
	fd_close(&dir);
	free(copy);
	return (fd);
}

/* keyd may write only to one that is still to be filled. */
static int
open_or_make(
    const char *what, const char *path, mode_t mode, int dry_run, char *error)
{
	struct stat st;
	int fd;

	if (stat(path, &st) == 0 ? st.st_size > 0 || !S_ISREG(st.st_mode) :
				   errno != ENOENT)
		return (secret_open_file(what, path, error));
	if ((fd = dry_run ? memfd_create("ca", MFD_CLOEXEC) :
			    create_durably(path, mode)) == -1)
		snprintf(error, CONFIG_ERROR_SIZE, "%s: cannot make %s: %s",
		    what, path, strerror(errno));
	return (fd);
}

static int
send_file(struct peer *keyd, enum keyd_file kind, int fd)
{
	if (fd == -1)
		return (-1);
	peer_send(keyd, KEYD_FILE, kind, fd, NULL, 0);
	return (0);
}

static int
send_previous_cas(struct peer *keyd, const struct egress *egress, char *error)
{
	const struct ca_files *ca;

	for (size_t i = 0; i < egress->nprevious_cas; i++) {
		ca = &egress->previous_cas[i];
		if (send_file(keyd, KEYD_PREVIOUS_KEY,
			secret_open_file("ca: previous", ca->key, error)) ==
			-1 ||
		    send_file(keyd, KEYD_PREVIOUS_CERT,
			secret_open_file("ca: previous", ca->cert, error)) ==
			-1)
			return (-1);
	}
	return (0);
}

/* By default it lies above the engine's part of the state folder. */
static int
send_ca(
    struct peer *keyd, const struct config *config, int dry_run, char *error)
{
	const struct egress *egress = config->egress;
	char *key = xasprintf("%s/ca.key", config->state_dir);
	char *cert = xasprintf("%s/ca.crt", config->state_dir);
	int own = egress->ca.key == NULL, rv;

	if ((rv = send_file(keyd, KEYD_CA_KEY,
		 open_or_make("ca", own ? key : egress->ca.key, 0600, dry_run,
		     error))) == 0)
		rv = send_file(keyd, KEYD_CA_CERT,
		    open_or_make("ca", own ? cert : egress->ca.cert, 0644,
			dry_run, error));
	free(key);
	free(cert);
	return (rv);
}

/* A recovery can do without the cluster's key, as it can without a secret. */
static int
send_seal_keys(struct peer *keyd, const struct config *config,
    enum keys_mode mode, char *error)
{
	const char *shared = config->cluster.snapshot_key_file;
	char *own = xasprintf("%s/seal.key", config->state_dir);
	int rv = send_file(keyd, KEYD_OWN_KEY,
	    open_or_make("state_dir", own, 0600, mode == KEYS_DRY_RUN, error));

	free(own);
	if (rv == -1 || shared == NULL ||
	    send_file(keyd, KEYD_SHARED_KEY,
		secret_open_file(
		    "cluster: snapshot_key_file", shared, error)) == 0)
		return (rv);
	if (mode == KEYS_RECOVER)
		log_warnx("%s; restore it and reload", error);
	return (mode == KEYS_WHOLE ? -1 : 0);
}

/* Returns 1, or 0 if this host has no such file, or -1. */
static int
send_if_present(
    struct peer *keyd, enum keyd_file kind, const char *path, char *error)
{
	if (send_file(keyd, kind, secret_open_file("upstream", path, error)) ==
	    0)
		return (1);
	return (errno == ENOENT ? 0 : -1);
}

/* With fewer roots less is trusted, so a recovery can do without these. */
static int
send_own_roots(
    struct peer *keyd, const char *path, enum keys_mode mode, char *error)
{
	if (path == NULL ||
	    send_file(keyd, KEYD_ROOTS,
		secret_open_file("upstream.ca_file", path, error)) == 0)
		return (0);
	if (mode != KEYS_RECOVER)
		return (-1);
	log_warnx("%s; restore it and reload", error);
	return (0);
}

int
trust_send(struct peer *keyd, const struct config *config, enum keys_mode mode,
    char error[CONFIG_ERROR_SIZE])
{
	const char *roots = trust_system_roots();

	if ((roots != NULL &&
		send_if_present(keyd, KEYD_ROOTS, roots, error) == -1) ||
	    send_own_roots(
		keyd, config->egress->upstream.ca_file, mode, error) == -1 ||
	    send_if_present(
		keyd, KEYD_RESOLV_CONF, "/etc/resolv.conf", error) == -1 ||
	    send_if_present(keyd, KEYD_HOSTS, "/etc/hosts", error) == -1 ||
	    send_previous_cas(keyd, config->egress, error) == -1 ||
	    send_seal_keys(keyd, config, mode, error) == -1)
		return (-1);
	return (send_ca(keyd, config, mode == KEYS_DRY_RUN, error));
}
