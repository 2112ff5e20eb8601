/* The channels to the couriers, whose error texts may come from the store. */

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/util.h"
#include "ipc/peer.h"
#include "core/value.h"
#include "store/courier.h"

_Static_assert((int)CARGO_DISK == PART_DISK &&
	(int)CARGO_MEMORY == PART_MEMORY && (int)CARGO_STATE == PART_STATE,
    "a snapshot's parts are its first cargo");

static struct channel {
	struct peer *peer;
	courier_fn *fn; /* set while the courier has a job */
} channels[COURIERS];

static int
on_answer(void *arg, struct msg *msg)
{
	struct channel *c = arg;
	courier_fn *fn = c->fn;
	enum error_code code = ERROR_FAILED;
	char *text;

	if (fn == NULL)
		return (-1);
	c->fn = NULL;
	if (msg->type == COURIER_DONE) {
		fn(NULL, msg);
		return (0);
	}
	if (msg->type != COURIER_FAILED)
		code = msg->type == COURIER_OUTAGE ? ERROR_UNAVAILABLE :
						     ERROR_DAMAGED;
	text = printable(msg->data, msg->len, PEER_TEXT_MAX);
	fn(error_new(code, "%s", text), msg);
	free(text);
	return (0);
}

void
courier_use(enum courier who, int channel)
{
	static const struct peer_handler handlers[] = {
		{ COURIER_DONE,
		    BODY_UPTO(
			sizeof(struct courier_found) + COURIER_RECORD_MAX),
		    NO_FD, on_answer },
		{ COURIER_FAILED, BODY_UPTO(PEER_TEXT_MAX), NO_FD, on_answer },
		{ COURIER_OUTAGE, BODY_UPTO(PEER_TEXT_MAX), NO_FD, on_answer },
		{ COURIER_DAMAGED, BODY_UPTO(PEER_TEXT_MAX), NO_FD, on_answer },
		{ 0 },
	};
	static const struct peer_ops ops = { "courier", handlers };

	channels[who].peer = peer_new(channel, &ops, &channels[who]);
}

int
store_is_configured(void)
{
	return (channels[SENDER].peer != NULL);
}

int
courier_is_busy(enum courier who)
{
	return (channels[who].fn != NULL);
}

uint64_t *
courier_pin(struct machine *m, enum cargo file)
{
	if (file < CARGO_VOLUMES)
		return ((uint64_t *[]){
		    &m->image, &m->kernel, &m->initramfs }[file - CARGO_IMAGE]);
	file -= CARGO_VOLUMES;
	return (file < m->nvolumes ? &m->volumes[file] : NULL);
}

/* A snapshot that is sent has stacks for its disk and memory. */
static int
has_cargo(const struct snapshot *s, enum cargo file, int flags,
    const struct courier_found *skip)
{
	if (file >= CARGO_IMAGE)
		return (skip == NULL || skip->pins[file] == 0);
	if (file == CARGO_STATE)
		return (!s->is_disk_only);
	return ((flags & O_CREAT) && (size_t)file < layer_parts(s->layer));
}

static int
open_cargo(struct snapshot *s, enum cargo file, int flags)
{
	char path[64];

	if (file < CARGO_IMAGE)
		return (
		    layer_open(s->layer, part_name((enum part)file), flags));
	snprintf(path, sizeof(path), "/pins/" PIN_FORMAT,
	    *courier_pin(&s->machine, file));
	return (open(path, flags | O_CLOEXEC, 0444));
}

int
courier_give_files(enum courier who, struct snapshot *s, int flags,
    const struct courier_found *skip)
{
	size_t n = CARGO_VOLUMES + s->machine.nvolumes;
	int fds[CARGO_FILES];

	for (size_t i = 0; i < n; i++) {
		if (!has_cargo(s, i, flags, skip))
			fds[i] = -1;
		else if ((fds[i] = open_cargo(s, i, flags)) == -1) {
			while (i > 0)
				fd_close(&fds[--i]);
			return (-1);
		}
	}
	for (size_t i = 0; i < n; i++)
		if (fds[i] != -1)
			peer_send(channels[who].peer, COURIER_FILE, i, fds[i],
			    NULL, 0);
	return (0);
}

int
courier_give_snapshot(struct snapshot *s)
{
	struct peer *sender = channels[SENDER].peer;
	int rv = 0, error;

	for (enum part part = 0; part < layer_parts(s->layer) && rv == 0;
	     part++)
		if (layer_send(sender, COURIER_LAYER, s->layer, NULL, part) !=
		    NULL)
			rv = -1;
	if (rv == 0 && courier_give_files(SENDER, s, O_RDONLY, NULL) == 0)
		return (0);
	error = errno;
	peer_send(sender, COURIER_CANCEL, 0, -1, NULL, 0);
	errno = error;
	return (-1);
}

void
fetcher_give(enum courier_msg type, int fd, uint64_t number)
{
	if (fd != -1)
		peer_send(channels[FETCHER].peer, type, 0, fd, &number,
		    sizeof(number));
}

void
courier_start(enum courier who, enum courier_msg type,
    const struct courier_job *job, const struct buf *record, courier_fn *fn)
{
	struct iovec iov[2] = { { (void *)job, sizeof(*job) } };

	if (record != NULL)
		iov[1] = (struct iovec){ record->data, record->len };
	channels[who].fn = fn;
	peer_sendv(channels[who].peer, type, 0, -1, iov, 1 + (record != NULL));
}
