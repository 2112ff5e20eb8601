#ifndef GIT_FETCH_H
#define GIT_FETCH_H

/* Whether a body begins as a request to git-upload-pack does. */

#include <stddef.h>

#define GIT_FETCH_LOOK 1024 /* so many bytes always give an answer */

enum git_fetch { GIT_FETCH_UNKNOWN, GIT_FETCH_YES, GIT_FETCH_NO };

/* Takes all of the body so far; last says that it ends there. */
enum git_fetch git_fetch_read(
    const void *body, size_t len, int is_gzip, int last);

#endif
