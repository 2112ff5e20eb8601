/* From the changes between two snapshots to the answer that was asked for. */

#include <sys/mman.h>

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/util.h"
#include "ipc/msg.h"
#include "proto/agent.h"
#include "proto/difference.h"
#include "../entry.h"
#include "../worker.h"
#include "compare.h"
#include "diff.h"
#include "patch.h"
#include "places.h"

/* git apply takes a patch of under 1G, and its encoding adds a third. */
#define PATCHED_MAX (512 * MIB)

static const char *top;
static struct buf unsent;
static uint64_t left_out; /* of the patch */

static void
flush(void)
{
	if (write_all(WORKER_SOCK, unsent.data, unsent.len) == -1)
		_exit(0);
	buf_drop(&unsent, unsent.len);
}

/* Small messages leave together. */
static void
send_difference(const struct change *c)
{
	int is_removed = c->st[1].st_mode == 0,
	    is_added = c->st[0].st_mode == 0;
	struct buf body = { 0 };

	attr_add_string(&body, A_PATH, c->path);
	attr_add_number(&body, A_STATUS,
	    is_added	   ? DIFFERENCE_ADDED :
		is_removed ? DIFFERENCE_REMOVED :
			     DIFFERENCE_CHANGED);
	attr_add_number(&body, A_MODE, c->st[!is_removed].st_mode);
	attr_add_number(&body, A_UID, c->st[!is_removed].st_uid);
	attr_add_number(&body, A_GID, c->st[!is_removed].st_gid);
	if (!is_added && !is_removed) {
		attr_add_number(&body, A_OLD_MODE, c->st[0].st_mode);
		attr_add_number(&body, A_OLD_UID, c->st[0].st_uid);
		attr_add_number(&body, A_OLD_GID, c->st[0].st_gid);
	}
	attr_add_number(
	    &body, A_ASPECTS, is_added || is_removed ? 0 : c->aspects);
	buf_add(&unsent, &(struct msg_header){ body.len, AGENT_DIFFERENCE },
	    sizeof(struct msg_header));
	buf_add(&unsent, body.data, body.len);
	buf_free(&body);
	if (unsent.len >= AGENT_DATA_MAX)
		flush();
}

static void
send_output(const void *data, size_t len)
{
	static struct buf output;

	buf_add(&output, data, len);
	while (
	    output.len >= AGENT_DATA_MAX || (data == NULL && output.len > 0)) {
		len = output.len < AGENT_DATA_MAX ? output.len : AGENT_DATA_MAX;
		worker_send(AGENT_STDOUT, output.data, len);
		buf_drop(&output, len);
	}
}

/* A side that git cannot hold counts as absent. */
static struct version
load(const struct change *c, int side, char target[PATH_MAX])
{
	const struct stat *st = &c->st[side];
	struct version v = { 0, "" };
	ssize_t len = 0;
	int fd = -1;

	if (S_ISLNK(st->st_mode)) {
		len = readlinkat(c->folders[side], c->name, target, PATH_MAX);
		v = (struct version){ GIT_LINK, target, len };
	} else if (S_ISREG(st->st_mode)) {
		v.mode = st->st_mode & S_IXUSR ? GIT_PROGRAM : GIT_FILE;
		if ((v.len = st->st_size) > PATCHED_MAX)
			worker_fail(EFBIG,
			    "%.1024s is over 512M, too large for a patch; "
			    "give a path without it, or copy it",
			    c->path);
		if (v.len > 0 &&
		    ((fd = openat(c->folders[side], c->name,
			  O_RDONLY | O_NOFOLLOW)) == -1 ||
			(v.data = mmap(NULL, v.len, PROT_READ, MAP_PRIVATE, fd,
			     0)) == MAP_FAILED))
			len = -1;
	}
	if (len == -1)
		worker_fail(errno, "%.1024s: %s", c->path, strerror(errno));
	fd_close(&fd);
	return (v);
}

/* git apply refuses a whole patch that touches a repository's own files. */
static int
is_gits(const char *path)
{
	size_t len;

	for (; *path != '\0'; path += len + (path[len] != '\0'))
		if ((len = strcspn(path, "/")) == strlen(".git") &&
		    strncasecmp(path, ".git", len) == 0)
			return (1);
	return (0);
}

static int
is_special(mode_t mode)
{
	return (
	    mode != 0 && !S_ISREG(mode) && !S_ISLNK(mode) && !S_ISDIR(mode));
}

/* Whether there is more to it than a patch can say. */
static int
is_beyond_patch(const struct change *c)
{
	mode_t changed = c->st[0].st_mode ^ c->st[1].st_mode;

	return (is_special(c->st[0].st_mode) || is_special(c->st[1].st_mode) ||
	    (c->aspects & (ASPECT_OWNER | ASPECT_ATTRIBUTES)) ||
	    ((c->aspects & ASPECT_MODE) &&
		(S_ISDIR(c->st[0].st_mode) || !(changed & S_IXUSR) ||
		    (changed & ~0111U))));
}

static void
send_patch(const struct change *c)
{
	const char *name = c->path + strlen(top);
	char targets[2][PATH_MAX];
	struct version v[2];

	name = *name == '\0' ? c->name : name + (*name == '/');
	left_out += is_gits(name) || is_beyond_patch(c);
	if (is_gits(name))
		return;
	for (int side = 0; side < 2; side++)
		v[side] = load(c, side, targets[side]);
	if (patch_write(name, &v[0], &v[1], send_output) == -1)
		worker_fail(errno, "cannot compare the lines of %.1024s: %s",
		    c->path, strerror(errno));
	for (int side = 0; side < 2; side++)
		if (v[side].mode != GIT_LINK && v[side].len > 0)
			munmap((void *)v[side].data, v[side].len);
}

void
diff_serve(const struct attrs *request)
{
	const char *path = attrs_string(request, A_PATH);
	struct buf body = { 0 };

	if (places_doubt() != NULL)
		worker_fail(ELOOP, "%s", places_doubt());
	top = entry_path(path != NULL ? path : "/");
	compare(top,
	    attrs_number(request, A_PATCH, 0) ? send_patch : send_difference);
	flush();
	send_output(NULL, 0);
	attr_add_number(&body, A_COUNT, left_out);
	worker_finish(AGENT_OK, body.data, body.len);
}
