#ifndef KEYS_H
#define KEYS_H

/* The parent's side of keyd: loading a config, and keeping secrets fresh. */

#include "base/buf.h"
#include "config/config.h"

enum keys_mode {
	KEYS_WHOLE, /* every secret, or else nothing changes */
	/*
	 * After a crash, when one credential must not keep every sandbox shut
	 * in: commands, and secrets that cannot be had now, follow later.
	 */
	KEYS_RECOVER,
	KEYS_DRY_RUN, /* runs no command and makes no file */
};

/* Owns sock.  broken is called if keyd goes, or breaks the protocol. */
void keys_attach(int sock, void (*broken)(const char *why));

/* Forget keyd, and any load under way without calling its done. */
void keys_detach(void);

/*
 * One at a time.  done is called later, with NULL if keyd can use the config;
 * it must then call keys_commit() or keys_abort().  config must last until the
 * load fails or another is committed.
 */
void keys_load(const struct config *config, const struct buf *text,
    enum keys_mode mode, void (*done)(const char *error));
void keys_commit(void);
void keys_abort(void);

/* Go on with any load that is under way as KEYS_RECOVER. */
void keys_hurry(void);

/* As much of a dry run as needs no keyd.  Returns -1 with text in error. */
int keys_check_sources(
    const struct config *config, char error[CONFIG_ERROR_SIZE]);

#endif
