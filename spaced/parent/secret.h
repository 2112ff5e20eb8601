#ifndef SECRET_H
#define SECRET_H

/* Getting a descriptor from which keyd can read a credential's secret. */

#include <sys/types.h>

#include "config/config.h"

struct credential;
struct secret_run;

/* Called once, never from secret_run().  Takes fd, or is told why it is -1. */
typedef void secret_fn(void *arg, int fd, const char *error);

/* These return -1 or NULL with the reason in error, and errno set. */

/* A regular file, for reading; what is the config's name for it. */
int secret_open_file(
    const char *what, const char *path, char error[CONFIG_ERROR_SIZE]);

/* For a credential with a file or a variable. */
int secret_open(const struct credential *c, char error[CONFIG_ERROR_SIZE]);

/* For one with a command: whether its user exists, and running it. */
int secret_check(const struct credential *c, char error[CONFIG_ERROR_SIZE]);
struct secret_run *secret_run(const struct credential *c, secret_fn *fn,
    void *arg, char error[CONFIG_ERROR_SIZE]);

/* Kill a command whose fn has not been called.  Accepts NULL. */
void secret_cancel(struct secret_run *run);

/* A child has ended, which may or may not be a command. */
void secret_reaped(pid_t pid, int status);

#endif
