/* The console.  A guest may flood it; its bytes are kept, never parsed. */

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/buf.h"
#include "base/util.h"
#include "ipc/loop.h"
#include "proto/monitor.h"
#include "console.h"

/* A serial port delivers a byte at a time; let them gather. */
#define READ_PAUSE 20 /* milliseconds */
#define CHUNK	   4096
#define OVERLAP	   16

static char ring[CONSOLE_SIZE];
static uint64_t total;
static int fifo;
static struct event *readable, *rested;
static void (*on_halted)(void);

void
console_add(const void *data, size_t len)
{
	const char *p = data;
	size_t at, n;

	for (; len > 0; p += n, len -= n, total += n) {
		at = total % sizeof(ring);
		n = len < sizeof(ring) - at ? len : sizeof(ring) - at;
		memcpy(ring + at, p, n);
	}
}

/* A guest that halts, or under Firecracker powers off, leaves its VMM alive. */
static int
says_halted(const char *text, size_t len)
{
	static const char *const marks[] = { "System halted", "Power down" };

	for (size_t i = 0; i < nitems(marks); i++)
		if (memmem(text, len, marks[i], strlen(marks[i])) != NULL)
			return (1);
	return (0);
}

/* Each chunk is searched with the end of the last, which may split a mark. */
static void
drain(void)
{
	static char window[OVERLAP + CHUNK];
	int has_halted = 0;
	ssize_t n;

	for (size_t taken = 0; taken < sizeof(ring) &&
	     (n = read(fifo, window + OVERLAP, CHUNK)) > 0;
	     taken += n) {
		console_add(window + OVERLAP, n);
		has_halted |= says_halted(window, OVERLAP + n);
		memmove(window, window + n, OVERLAP);
	}
	if (has_halted)
		on_halted();
}

static void
on_readable(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	drain();
	loop_add(rested, READ_PAUSE);
}

static void
on_rested(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	loop_add(readable, -1);
}

void
console_open(void (*halted)(void))
{
	on_halted = halted;

	/* Being a writer too, it never sees an end. */
	if ((fifo = open(
		 MONITOR_CONSOLE_PATH, O_RDWR | O_NONBLOCK | O_CLOEXEC)) == -1)
		fatal("%s", MONITOR_CONSOLE_PATH);
	readable = loop_event(fifo, EV_READ, on_readable, NULL);
	rested = loop_timer(on_rested, NULL);
	loop_add(readable, -1);
}

/*
 * When a restored guest first gives back memory, a newer QEMU warns that this
 * will modify the snapshot's file.  It cannot, so that line is left out.
 */
static void
drop_false_warning(struct buf *text)
{
	static const char mark[] = "Discarding RAM in private file mappings";
	unsigned char *start, *next, *end;

	if (text->len == 0 ||
	    (start = memmem(text->data, text->len, mark, strlen(mark))) == NULL)
		return;
	end = text->data + text->len;
	next = memchr(start, '\n', end - start);
	next = next != NULL ? next + 1 : end;
	while (start > text->data && start[-1] != '\n')
		start--;
	memmove(start, next, end - next);
	text->len -= next - start;
}

void
console_send(struct peer *peer, uint32_t type, uint32_t id)
{
	struct buf text = { 0 };
	size_t at;

	drain();
	at = total % sizeof(ring);
	if (total >= sizeof(ring))
		buf_add(&text, ring + at, sizeof(ring) - at);
	buf_add(&text, ring, at);
	drop_false_warning(&text);
	peer_send(peer, type, id, -1, text.data, text.len);
	buf_free(&text);
}
