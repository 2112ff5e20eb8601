/*
 * A build's context.  What its .dockerignore names is left on the host, since
 * that is where people keep secrets.
 */

#include <sys/stat.h>

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "proto/build.h"
#include "context.h"
#include "cp.h"
#include "ignore.h"

#define TEXT_MAX (512 * KIB)

static struct ignore ignore;
static char *top; /* the folder, with no link in its path */

/* Returns NULL, having said why. */
static char *
read_text(const char *path)
{
	char *text = xcalloc(TEXT_MAX + 2, 1);
	FILE *f = strcmp(path, "-") == 0 ? stdin : fopen(path, "re");
	size_t len = f != NULL ? fread(text, 1, TEXT_MAX + 1, f) : 0;

	if (f == NULL || ferror(f))
		log_warn("%s", path);
	else if (len > TEXT_MAX)
		log_warnx("%s is larger than 512K", path);
	else if (strlen(text) < len)
		log_warnx("%s is not text in UTF-8; save it as that", path);
	else {
		if (f != stdin)
			fclose(f);
		return (text);
	}
	if (f != NULL && f != stdin)
		fclose(f);
	free(text);
	return (NULL);
}

/* The first of the paths that is there, which is all that is not freed. */
static char *
first_present(char *paths[], size_t n)
{
	char *found = NULL;
	struct stat st;

	for (size_t i = 0; i < n; i++)
		if (found == NULL && lstat(paths[i], &st) == 0)
			found = paths[i];
		else
			free(paths[i]);
	return (found);
}

static int
read_ignore(const char *dockerfile)
{
	char *paths[] = { xasprintf("%s.dockerignore", dockerfile),
		xasprintf("%s/.dockerignore", top),
		xasprintf("%s/.containerignore", top) };
	char *path = first_present(paths, nitems(paths));
	char *text = path != NULL ? read_text(path) : xstrdup("");
	int rv = text != NULL ? 0 : -1;

	if (text != NULL)
		ignore_parse(&ignore, text);
	free(text);
	free(path);
	return (rv);
}

static char *
find_dockerfile(const char *folder)
{
	char *paths[] = { xasprintf("%s/Dockerfile", folder),
		xasprintf("%s/dockerfile", folder),
		xasprintf("%s/Containerfile", folder) };
	char *path = first_present(paths, nitems(paths));

	if (path == NULL)
		log_warnx("%s has no Dockerfile; name one with -f", folder);
	return (path);
}

char *
context_open(const struct args *args)
{
	const char *given = args->options[OPT_FILE].text;
	char *path, *text = NULL;
	struct stat st;

	if ((top = realpath(args->words[0], NULL)) == NULL ||
	    stat(top, &st) == -1) {
		log_warn("%s", args->words[0]);
		return (NULL);
	}
	if (!S_ISDIR(st.st_mode)) {
		log_warnx("%s is not a folder; give the one that holds the "
			  "build's files, and name a Dockerfile with -f",
		    args->words[0]);
		return (NULL);
	}
	path = given != NULL ? xstrdup(given) : find_dockerfile(args->words[0]);
	if (path != NULL && read_ignore(path) == 0)
		text = read_text(path);
	free(path);
	return (text);
}

static int
is_spared(const char *path, const struct stat *st UNUSED, int type UNUSED,
    struct FTW *ftw UNUSED)
{
	path += strlen(top);
	return (!ignore_matches(&ignore, path + strspn(path, "/")));
}

/* An ignored folder goes all the same if an exception names something in it. */
static int
leaves_out(const char *path)
{
	char *whole;
	int is_needed;

	if (!ignore_matches(&ignore, path))
		return (0);
	if (!ignore_may_spare(&ignore, path))
		return (1);
	whole = xasprintf("%s/%s", top, path);
	is_needed = nftw(whole, is_spared, 64, FTW_PHYS) == 1;
	free(whole);
	return (!is_needed);
}

int
context_send(const struct args *args, const char *builder)
{
	return (
	    cp_send(args, top, builder, BUILDER_WORK "/context", leaves_out));
}
