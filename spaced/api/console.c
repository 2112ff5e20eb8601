/*
 * Anyone may have these files: they hold nothing of any client's.  The page
 * keeps its session's token in its origin's storage, so it is never served
 * under a name that a guest's port has, or may once have had.
 */

#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <openssl/sha.h>

#include "base/util.h"
#include "console.h"
#include "visit.h"

#define TOP    "/ui/"
#define FOLDER "../../share/spaced/console" /* from this program's */
#define CHUNK  (64 << 10)

/* The terminal's library writes style sheets, but nothing can fetch by one. */
#define POLICY                                                           \
	"default-src 'none'; script-src 'self'; style-src 'self' "       \
	"'unsafe-inline'; img-src 'self'; connect-src 'self'; base-uri " \
	"'none'; form-action 'none'; frame-ancestors 'none'"

static struct file {
	const char *name, *type;
	struct buf body;
	char tag[sizeof("\"0123456789abcdef\"")];
} files[] = {
	{ "index.html", "text/html; charset=utf-8" },
	{ "console.js", "text/javascript; charset=utf-8" },
	{ "console.css", "text/css; charset=utf-8" },
	{ "icon.svg", "image/svg+xml" },
};

/* One that cannot be read stays empty. */
static void
load(struct file *f, const char *folder)
{
	char *path = xasprintf("%s/" FOLDER "/%s", folder, f->name);
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	uint64_t digest[SHA256_DIGEST_LENGTH / sizeof(uint64_t)];
	ssize_t n = -1;

	while (
	    fd != -1 && (n = read(fd, buf_reserve(&f->body, CHUNK), CHUNK)) > 0)
		f->body.len += n;
	if (n == -1)
		buf_free(&f->body);
	SHA256(f->body.data, f->body.len, (unsigned char *)digest);
	snprintf(f->tag, sizeof(f->tag), "\"%016" PRIx64 "\"", digest[0]);
	fd_close(&fd);
	free(path);
}

void
console_load(void)
{
	char program[PATH_MAX] = "";
	const char *folder;

	if (readlink("/proc/self/exe", program, sizeof(program) - 1) == -1)
		return;
	folder = dirname(program);
	for (size_t i = 0; i < nitems(files); i++)
		load(&files[i], folder);
}

static void
answer(struct exchange *x, const struct file *f)
{
	static const char *const always[][2] = {
		{ "Cache-Control", "no-cache" },
		{ "Content-Security-Policy", POLICY },
		{ "Cross-Origin-Opener-Policy", "same-origin" },
		{ "Cross-Origin-Resource-Policy", "same-origin" },
		{ "Origin-Agent-Cluster", "?1" },
		{ "Referrer-Policy", "no-referrer" },
		{ "X-Content-Type-Options", "nosniff" },
		{ "X-Frame-Options", "DENY" },
	};
	const char *cached = exchange_field(x, "If-None-Match");
	struct buf fields = { 0 };

	for (size_t i = 0; i < nitems(always); i++)
		fields_add_text(&fields, always[i][0], always[i][1]);
	fields_add_text(&fields, "Content-Type", f->type);
	fields_add_text(&fields, "ETag", f->tag);
	if (cached != NULL && strcmp(cached, f->tag) == 0) {
		exchange_begin(x, 304, -1, fields_of(&fields));
		exchange_end(x);
	} else
		exchange_reply_lasting(x, &f->body, fields_of(&fields));
	buf_free(&fields);
}

static void
redirect(struct exchange *x)
{
	struct buf fields = { 0 };

	fields_add_text(&fields, "Location", TOP);
	exchange_begin(x, 302, 0, fields_of(&fields));
	exchange_end(x);
	buf_free(&fields);
}

static int
is_like_a_port(const char *authority)
{
	const char *dot = strchr(authority, '.');
	char id[NAME_SIZE];
	uint16_t port;

	return (dot != NULL &&
	    visit_parse_host(authority, dot + 1, &port, id) == 0);
}

/* Every other address beneath the top is one of the page's own. */
static const struct file *
find(const char *name)
{
	for (size_t i = 0; i < nitems(files); i++)
		if (strcmp(files[i].name, name) == 0)
			return (&files[i]);
	return (&files[0]);
}

int
console_dispatch(struct exchange *x)
{
	int is_near = strcmp(x->path, "/") == 0 || strcmp(x->path, "/ui") == 0;
	const struct file *f;

	if ((!is_near && strncmp(x->path, TOP, strlen(TOP)) != 0) ||
	    (strcmp(x->method, "GET") != 0 && strcmp(x->method, "HEAD") != 0))
		return (0);
	if (is_like_a_port(x->authority))
		exchange_fail(
		    x, 404, "the console is not served under a port's name");
	else if (is_near)
		redirect(x);
	else if ((f = find(x->path + strlen(TOP)))->body.len == 0)
		exchange_fail(x, 404,
		    "the console's files were not in share/spaced/console when "
		    "spaced started");
	else
		answer(x, f);
	return (1);
}
