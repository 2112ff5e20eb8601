/*
 * Fetches one credential's token, and exits.  It has the host's network, the
 * resolver's files and that credential's secret, which no other process reads.
 * It trusts the parent, and not the server.  No guest can start or reach it.
 */

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include <openssl/ssl.h>

#include "base/util.h"
#include "confine/confine.h"
#include "ipc/msg.h"
#include "ipc/role.h"
#include "proto/gateway.h"
#include "fetch.h"

#define ROOTS_MAX (32 * MIB)
#define UTF8_BOM  "\xef\xbb\xbf"

static _Noreturn void
answer(enum token_msg type, const void *data, size_t len)
{
	_exit(msg_write(ROLE_FD, type, 0, -1, data, len) == -1);
}

static _Noreturn void
refuse(const char *why)
{
	answer(TOKEN_REFUSED, why, strlen(why));
}

/* Without waiting, since a command's child may still hold its pipe open. */
static int
read_file(int fd, size_t max, struct buf *b)
{
	ssize_t n;

	if (fd_nonblock(fd) == -1)
		return (-1);
	while ((n = read(fd, buf_reserve(b, SECRET_MAX), SECRET_MAX)) > 0)
		if ((b->len += n) > max)
			return (-1);
	return (n == 0 || errno == EAGAIN ? 0 : -1);
}

static char *
read_secret(int fd)
{
	struct buf b = { 0 };

	if (read_file(fd, SECRET_MAX, &b) == -1)
		refuse("its secret cannot be read, or is over 16K");
	if (b.len > 3 && memcmp(b.data, UTF8_BOM, 3) == 0)
		buf_drop(&b, 3);
	while (b.len > 0 && strchr("\r\n", b.data[b.len - 1]) != NULL)
		b.len--;
	if (b.len == 0)
		refuse("its secret is empty");
	buf_add(&b, "", 1);
	return ((char *)b.data);
}

/* Returns the pipe for the token. */
static int
hear_parent(struct fetch *f)
{
	static struct buf store;
	struct msg msg;

	while (msg_read(ROLE_FD, &msg, &store, MSG_MAX) == 1) {
		if (msg.type == TOKEN_FETCH &&
		    attrs_parse(&f->settings, msg.data, msg.len) == 0)
			return (msg.fd);
		if (msg.type == TOKEN_SECRET)
			f->secret = read_secret(msg.fd);
		else if (msg.type == TOKEN_PROXY_SECRET)
			f->proxy_secret = read_secret(msg.fd);
		else if (msg.type != TOKEN_ROOTS)
			fatalx("parent: invalid message");
		else if (read_file(msg.fd, ROOTS_MAX, &f->roots) == -1)
			refuse("a file of trust roots cannot be read");
		else
			buf_add(&f->roots, "\n", 1);
		close(msg.fd);
	}
	_exit(0);
}

/* It gets as far as the lookup. */
static _Noreturn void
stand_trial(struct fetch *f)
{
	struct buf settings = { 0 };
	struct answer a;

	attr_add_string(&settings, TOKEN_URL, "https://" TRIAL_HOST "/");
	attr_add_string(&settings, TOKEN_HOST, TRIAL_HOST);
	attr_add_string(&settings, TOKEN_CLIENT, "");
	attr_add_string(&settings, TOKEN_BODY, "");
	f->settings = (struct attrs){ settings.data, settings.len };
	f->secret = "";
	fetch_token(f, &a);
	_exit(0);
}

int
main(int argc, char *argv[])
{
	static struct fetch f;
	uid_t uid = role_init(argc, argv);
	struct answer a;
	int output;

	/* Or OpenSSL would look for its configuration later. */
	OPENSSL_init_ssl(OPENSSL_INIT_LOAD_CONFIG, NULL);

	confine_root();
	confine_user(uid, 0, 0);
	confine_files((struct file_rule[]){ { "/", FILES_READ }, { NULL } });
	confine_syscalls((const struct syscall_rule *[]){
	    syscalls_base, syscalls_curl, NULL });

	if (role_is_on_trial())
		stand_trial(&f);
	output = hear_parent(&f);
	fetch_token(&f, &a);
	if (a.outcome != TOKEN_WRITTEN)
		answer(a.outcome, a.why, strlen(a.why));
	if (write_all(output, a.token.data, a.token.len) == -1)
		fatal("cannot write the token");
	answer(TOKEN_WRITTEN, &a.seconds, sizeof(a.seconds));
}
