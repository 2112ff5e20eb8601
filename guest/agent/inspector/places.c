/* Paths are resolved by hand, since a real mount would make its folders. */

#include <sys/stat.h>

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/buf.h"
#include "base/util.h"
#include "places.h"

#define LINKS_MAX 40

struct place {
	const char *path, *shown[2];
};

struct walk {
	int side, links;
	char at[PATH_MAX]; /* without links, and empty for the root */
};

static struct buf places;
static char *doubt;

/* The last mount that covers that path. */
static const struct place *
place_of(const char *path)
{
	const struct place *first = (const struct place *)places.data;
	const struct place *p = first + places.len / sizeof(*p);
	size_t len;

	while (--p > first)
		if (strncmp(path, p->path, len = strlen(p->path)) == 0 &&
		    (path[len] == '\0' || path[len] == '/'))
			break;
	return (p);
}

static int walk(struct walk *, const char *, int);

static void
go_up(struct walk *w)
{
	char *slash = strrchr(w->at, '/');

	if (slash != NULL)
		*slash = '\0';
}

/* A boot makes the missing folders of a path, but not of a link's target. */
static int
arrive(struct walk *w, int must_exist)
{
	const struct place *p = place_of(w->at);
	char *real, *target;
	struct stat st;
	int rv = -1;

	/* The kernel's links there can lead anywhere. */
	if (strcmp(w->at, "/proc") == 0 || strcmp(w->at, "/dev") == 0 ||
	    strcmp(w->at, "/sys") == 0)
		return (w->links > 0 ? -1 : 0);
	if (p->shown[w->side] == NULL)
		return (w->links > 0 ? -1 : 0);
	real = xasprintf("%s%s", p->shown[w->side], w->at + strlen(p->path));
	target = xcalloc(1, PATH_MAX + 1);
	if (lstat(real, &st) == -1)
		rv = errno == ENOENT && !must_exist ? 0 : -1;
	else if (S_ISDIR(st.st_mode))
		rv = 0;
	else if (++w->links <= LINKS_MAX &&
	    readlink(real, target, PATH_MAX) > 0) {
		go_up(w);
		rv = walk(w, target, 1);
	}
	free(target);
	free(real);
	return (rv);
}

static int
walk(struct walk *w, const char *path, int must_exist)
{
	size_t len, used;

	if (*path == '/')
		w->at[0] = '\0';
	for (; *(path += strspn(path, "/")) != '\0'; path += len) {
		len = strcspn(path, "/");
		if (len <= 2 && strspn(path, ".") == len) {
			if (len == 2)
				go_up(w);
			continue;
		}
		if ((used = strlen(w->at)) + 1 + len >= sizeof(w->at))
			return (-1);
		snprintf(w->at + used, sizeof(w->at) - used, "/%.*s", (int)len,
		    path);
		if (arrive(w, must_exist) == -1)
			return (-1);
	}
	return (0);
}

const char *
places_add(const char *path, const char *const shown[2])
{
	struct walk w[2] = { { 0 }, { 1 } };
	struct place p = { NULL, { shown[0], shown[1] } };

	if (walk(&w[0], path, 0) == -1 || walk(&w[1], path, 0) == -1)
		places_refuse(path, "is not a folder, or is behind a link");
	else if (strcmp(w[0].at, w[1].at) != 0)
		places_refuse(path, "has been moved by a link");
	else
		path = w[0].at;
	p.path = xstrdup(path);
	buf_add(&places, &p, sizeof(p));
	return (p.path);
}

void
places_refuse(const char *path, const char *reason)
{
	if (doubt == NULL)
		doubt = xasprintf(
		    "the mount point %.1024s %s, so a boot could show changes "
		    "that no diff does; review a copy from cp --at instead",
		    path, reason);
}

const char *
places_doubt(void)
{
	return (doubt);
}
