/* The first pkt-line of a fetch (gitprotocol-pack(5)), in a guest's bytes. */

#include <sys/param.h>

#include <string.h>

#define ZLIB_CONST
#include <zlib.h>

#include "base/util.h"
#include "git_fetch.h"

#define LENGTH_SIZE 4
#define START_SIZE  18 /* a length and the longest word */
#define GZIP_WINDOW (16 + MAX_WBITS)

/* Returns how many bytes of start it has filled. */
static size_t
inflate_start(char *start, const void *body, size_t len)
{
	z_stream z = { .next_in = body,
		.avail_in = len,
		.next_out = (Bytef *)start,
		.avail_out = START_SIZE };

	if (inflateInit2(&z, GZIP_WINDOW) != Z_OK)
		fatalx("out of memory");
	inflate(&z, Z_SYNC_FLUSH);
	inflateEnd(&z);
	return (START_SIZE - z.avail_out);
}

enum git_fetch
git_fetch_read(const void *body, size_t len, int is_gzip, int last)
{
	static const char *const words[] = { "want ",
		"command=", "agent=", "object-format=" };
	char start[START_SIZE + 1] = "";
	size_t got = MIN(len, START_SIZE);

	if (is_gzip)
		got = inflate_start(start, body, MIN(len, GIT_FETCH_LOOK));
	else if (got > 0)
		memcpy(start, body, got);
	if (got < START_SIZE && !last && len < GIT_FETCH_LOOK)
		return (GIT_FETCH_UNKNOWN);

	/* git probes with a lone flush before it sends a large request. */
	if (len == LENGTH_SIZE && strcmp(start, "0000") == 0)
		return (GIT_FETCH_YES);
	if (strspn(start, "0123456789abcdef") < LENGTH_SIZE)
		return (GIT_FETCH_NO);
	for (size_t i = 0; i < nitems(words); i++)
		if (strncmp(start + LENGTH_SIZE, words[i], strlen(words[i])) ==
		    0)
			return (GIT_FETCH_YES);
	return (GIT_FETCH_NO);
}
