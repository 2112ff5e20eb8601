/* git's format.  Debian's diff, from the initramfs, compares the lines. */

#include <sys/mman.h>
#include <sys/param.h>
#include <sys/wait.h>

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <sha1.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/buf.h"
#include "base/util.h"
#include "patch.h"

#define DIFF "/sbin/diff"

/* A larger file goes whole, as a binary one does. */
#define TEXT_MAX (8 * MIB)

#define LINE_BYTES  52	  /* in a line of base 85 */
#define STORED_MAX  65535 /* in a block of zlib's that is not compressed */
#define ADLER_PRIME 65521

static patch_fn *output;

PRINTF_LIKE(1, 2)
static void
say(const char *fmt, ...)
{
	va_list ap;
	char *text;

	va_start(ap, fmt);
	if (vasprintf(&text, fmt, ap) == -1)
		fatalx("out of memory");
	va_end(ap);
	output(text, strlen(text));
	free(text);
}

/* As in C, if it has any byte that could be mistaken. */
static char *
quote(const char *prefix, const char *name)
{
	struct buf b = { 0 };
	char escape[8], *quoted;
	int is_plain = 1;

	for (const unsigned char *s = (const unsigned char *)name; *s; s++) {
		if (*s >= ' ' && *s < 0x7f && *s != '"' && *s != '\\')
			buf_add(&b, s, 1);
		else
			buf_add(&b, escape,
			    snprintf(escape, sizeof(escape), "\\%03o", *s));
		is_plain &= isgraph(*s) && *s != '"' && *s != '\\';
	}
	quoted = xasprintf(is_plain ? "%s%.*s" : "\"%s%.*s\"", prefix,
	    (int)b.len, (const char *)b.data);
	buf_free(&b);
	return (quoted);
}

static int
is_text(const struct version *v)
{
	return (v->len <= TEXT_MAX && memchr(v->data, '\0', v->len) == NULL);
}

/* The name that git gives those contents. */
static char *
blob_id(const struct version *v, char id[SHA1_DIGEST_STRING_LENGTH])
{
	char head[32];
	SHA1_CTX sha;

	if (v->mode == 0) {
		snprintf(id, SHA1_DIGEST_STRING_LENGTH, "%040d", 0);
		return (id);
	}
	SHA1Init(&sha);
	SHA1Update(&sha, (const uint8_t *)head,
	    snprintf(head, sizeof(head), "blob %zu", v->len) + 1);
	SHA1Update(&sha, (const uint8_t *)v->data, v->len);
	return (SHA1End(&sha, id));
}

/* Write the whole lines that b has, or with is_last all of it. */
static void
write_base85(struct buf *b, int is_last)
{
	static const char digits[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
				     "abcdefghijklmnopqrstuvwxyz"
				     "!#$%&()*+-;<=>?@^_`{|}~";
	char line[1 + LINE_BYTES / 4 * 5 + 1], *p;
	uint32_t word;
	size_t len;

	while ((len = MIN(b->len, LINE_BYTES)) == LINE_BYTES ||
	    (is_last && len > 0)) {
		p = line;
		*p++ = len <= 26 ? 'A' + len - 1 : 'a' + len - 27;
		for (size_t at = 0; at < len; at += 4, p += 5) {
			word = 0;
			for (size_t i = at; i < at + 4; i++)
				word = word << 8 | (i < len ? b->data[i] : 0);
			for (int i = 4; i >= 0; i--, word /= 85)
				p[i] = digits[word % 85];
		}
		*p++ = '\n';
		output(line, p - line);
		buf_drop(b, len);
	}
}

/* git wants zlib's framing, but not that anything be compressed. */
static void
write_literal(const struct version *v)
{
	const unsigned char *data = (const unsigned char *)v->data;
	uint64_t low = 1, high = 0;
	size_t left = v->len, len;
	struct buf b = { 0 };

	say("GIT binary patch\nliteral %zu\n", v->len);
	buf_add(&b, "\x78\x01", 2);
	do {
		left -= len = MIN(left, STORED_MAX);
		buf_add(&b,
		    (unsigned char[]){
			left == 0, len, len >> 8, ~len, ~len >> 8 },
		    5);
		buf_add(&b, data, len);
		for (; len > 0; len--)
			high += low += *data++;
		low %= ADLER_PRIME;
		high %= ADLER_PRIME;
		write_base85(&b, 0);
	} while (left > 0);
	buf_add(&b, (unsigned char[]){ high >> 8, high, low >> 8, low }, 4);
	write_base85(&b, 1);
	say("\n");
	buf_free(&b);
}

/* The one hunk of a file that has appeared, with sign +, or gone. */
static void
write_whole(const struct version *v, char sign)
{
	const char *end = v->data + v->len, *next;
	size_t lines = end[-1] != '\n';

	for (const char *p = v->data; p < end; p++)
		lines += *p == '\n';
	say(sign == '+' ? "@@ -0,0 +1,%zu @@\n" : "@@ -1,%zu +0,0 @@\n", lines);
	for (const char *p = v->data; p < end; p = next) {
		next = memchr(p, '\n', end - p);
		next = next != NULL ? next + 1 : end;
		output(&sign, 1);
		output(p, next - p);
	}
	if (end[-1] != '\n')
		say("\n\\ No newline at end of file\n");
}

static int
store(const char *path, const struct version *v)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600), rv;

	rv = fd == -1 ? -1 : write_all(fd, v->data, v->len);
	fd_close(&fd);
	return (rv);
}

/* diff exits with 1 for files that differ. */
static int
run_diff(char *old, char *new, int to)
{
	char *argv[] = { DIFF, "-au", "--label=", "--label=", old, new, NULL };
	posix_spawn_file_actions_t actions;
	int status = 0;
	pid_t pid;

	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, to, STDOUT_FILENO);
	errno = posix_spawn(
	    &pid, DIFF, &actions, NULL, argv, (char *[]){ NULL });
	if (errno == 0 && waitpid(pid, &status, 0) != -1)
		errno = EIO;
	posix_spawn_file_actions_destroy(&actions);
	return (WIFEXITED(status) && WEXITSTATUS(status) == 1 ? 0 : -1);
}

static int
write_hunks(const struct version *old, const struct version *new)
{
	static char chunk[64 << 10];
	char *a = xasprintf("/old.%d", getpid());
	char *b = xasprintf("/new.%d", getpid());
	int hunks = memfd_create("hunks", 0);
	off_t at = strlen("--- \n+++ \n");
	ssize_t n = -1;

	if (hunks != -1 && store(a, old) == 0 && store(b, new) == 0 &&
	    run_diff(a, b, hunks) == 0)
		for (; (n = pread(hunks, chunk, sizeof(chunk), at)) > 0;
		     at += n)
			output(chunk, n);
	fd_close(&hunks);
	unlink(a);
	unlink(b);
	free(a);
	free(b);
	return (n);
}

static int
write_contents(const char *a, const char *b, const struct version *old,
    const struct version *new)
{
	char ids[2][SHA1_DIGEST_STRING_LENGTH];

	if (!is_text(old) || !is_text(new)) {
		say("index %s..%s\n", blob_id(old, ids[0]),
		    blob_id(new, ids[1]));
		write_literal(new);
		return (0);
	}
	say("--- %s\n+++ %s\n", old->mode != 0 ? a : "/dev/null",
	    new->mode != 0 ? b : "/dev/null");
	if (old->len > 0 && new->len > 0)
		return (write_hunks(old, new));
	write_whole(new->len > 0 ? new : old, new->len > 0 ? '+' : '-');
	return (0);
}

int
patch_write(const char *name, const struct version *old,
    const struct version *new, patch_fn *fn)
{
	static const struct version none = { 0, "" };
	size_t len = new->len;
	int is_same = old->len == len && memcmp(old->data, new->data, len) == 0;
	char *a, *b;
	int rv = 0;

	if (is_same && old->mode == new->mode)
		return (0);
	if (old->mode != 0 && new->mode != 0 &&
	    (old->mode == GIT_LINK) != (new->mode == GIT_LINK))
		return (patch_write(name, old, &none, fn) == -1 ?
			-1 :
			patch_write(name, &none, new, fn));
	output = fn;
	say("diff --git %s %s\n", a = quote("a/", name), b = quote("b/", name));
	if (old->mode == 0)
		say("new file mode %o\n", new->mode);
	else if (new->mode == 0)
		say("deleted file mode %o\n", old->mode);
	else if (old->mode != new->mode)
		say("old mode %o\nnew mode %o\n", old->mode, new->mode);
	if (!is_same)
		rv = write_contents(a, b, old, new);
	free(a);
	free(b);
	return (rv);
}
