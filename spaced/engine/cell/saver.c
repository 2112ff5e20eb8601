/* Giving orders to savers: a cell's own, and those of the node. */

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "base/util.h"
#include "snapshot/folder.h"
#include "cell/saver.h"

static int
is_heard(const struct orders *o)
{
	return (o->saver != NULL && o->error == NULL);
}

static void
send_file(struct orders *o, uint32_t type, uint32_t id, int fd)
{
	if (fd == -1)
		error_keep(
		    &o->error, error_new(ERROR_FAILED, "%s", strerror(errno)));
	if (is_heard(o))
		peer_send(o->saver, type, id, fd, NULL, 0);
	else
		fd_close(&fd);
}

void
saver_give(struct orders *o, enum saver_file as, int fd)
{
	send_file(o, SAVER_FILE, as, fd);
}

void
saver_sync(struct orders *o, int fd)
{
	send_file(o, SAVER_SYNC, 0, fd);
}

void
saver_job(struct orders *o, enum saver_msg type, struct saver_job job)
{
	if (is_heard(o))
		peer_send(o->saver, type, 0, -1, &job, sizeof(job));
}

/* A layer with nothing beneath is a plain image, which a VMM can map. */
struct saver_job
saver_job_for(const struct snapshot *s, const struct layer *l, enum part part)
{
	return ((struct saver_job){ snapshot_part_size(&s->machine, part),
	    layer_beneath(l, part) == NULL ? SAVER_IN_PLACE : 0 });
}

void
saver_give_stack(struct orders *o, struct layer *top,
    const struct layer *beneath, enum part part)
{
	const struct layer *lost;

	if (is_heard(o) &&
	    (lost = layer_send(o->saver, SAVER_LAYER, top, beneath, part)) !=
		NULL)
		error_keep(&o->error,
		    error_new(ERROR_FAILED,
			"cannot open the %s of layer %s: %s", part_name(part),
			lost->id, strerror(errno)));
}

void
saver_give_new(struct orders *o, struct layer *l, enum part part)
{
	const int flags = O_WRONLY | O_CREAT | O_EXCL;

	saver_give(o, SAVER_TARGET, layer_open(l, part_name(part), flags));
	if (part != PART_STATE)
		saver_give(
		    o, SAVER_INDEX, layer_open(l, index_name(part), flags));
}

void
saver_sync_part(struct orders *o, struct layer *l, enum part part)
{
	saver_sync(o, layer_open(l, part_name(part), O_RDONLY));
	if (part < LAYERED)
		saver_sync(o, layer_open(l, index_name(part), O_RDONLY));
}

void
saver_sync_folders(struct orders *o, struct layer *l)
{
	saver_sync(o, layer_open(l, ".", O_RDONLY));
	saver_sync(o, layer_open(l, "..", O_RDONLY));
}
