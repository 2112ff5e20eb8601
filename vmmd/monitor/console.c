/* The console.  A guest may flood it; its bytes are kept, never parsed. */

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/buf.h"
#include "base/util.h"
#include "ipc/loop.h"
#include "proto/agent.h"
#include "proto/monitor.h"
#include "console.h"

/* A serial port delivers a byte at a time; let them gather. */
#define READ_PAUSE 20 /* milliseconds */
#define CHUNK	   4096
#define OVERLAP	   16 /* at least the longest mark */

static char ring[CONSOLE_SIZE];
static uint64_t total;
static int fifo;
static struct event *readable, *rested;
static void (*on_halted)(void), (*on_no_timer)(void);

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

/* A mark may begin in the end of the last chunk, but must end in this one. */
static int
says(const char *chunk, size_t len, const char *mark)
{
	size_t before = strlen(mark) - 1;

	return (memmem(chunk - before, before + len, mark, before + 1) != NULL);
}

/* A guest that halts, or under Firecracker powers off, leaves its VMM alive. */
static void
drain(void)
{
	static char window[OVERLAP + CHUNK];
	char *chunk = window + OVERLAP;
	int has_halted = 0, has_no_timer = 0;
	ssize_t n;

	for (size_t taken = 0;
	     taken < sizeof(ring) && (n = read(fifo, chunk, CHUNK)) > 0;
	     taken += n) {
		console_add(chunk, n);
		has_halted |= says(chunk, n, "System halted") ||
		    says(chunk, n, "Power down");
		has_no_timer |= says(chunk, n, AGENT_NO_TIMER);
		memmove(window, window + n, OVERLAP);
	}
	if (has_halted)
		on_halted();
	if (has_no_timer)
		on_no_timer();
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
console_open(void (*halted)(void), void (*no_timer)(void))
{
	on_halted = halted;
	on_no_timer = no_timer;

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
