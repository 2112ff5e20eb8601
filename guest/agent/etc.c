/*
 * Reading and writing /etc, without NSS, which a static program lacks.  Runs as
 * the guest's root; the files are the workload's and are not trusted.
 */

#include <sys/stat.h>

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "etc.h"

#define OPEN_FLAGS (O_NONBLOCK | O_NOCTTY | O_CLOEXEC)

/* Debian's address for the machine's own name. */
#define HOSTS_OWN  "127.0.1.1\t"
#define HOSTS_MARK " # set by spaced"
#define HOSTS_LOCAL              \
	"127.0.0.1\tlocalhost\n" \
	"::1\tlocalhost ip6-localhost ip6-loopback\n"

#define NAME_CHARACTERS \
	"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

enum { FIELD_NAME, FIELD_ID = 2, FIELD_GID, FIELD_HOME = 5 };
enum { FIELD_MEMBERS = 3 };

/* Part of a text.  With p NULL, there is no more. */
struct span {
	const char *p;
	size_t len;
};

/* Returns the size of the file, or -1 unless it is a regular one. */
static off_t
regular_size(int fd)
{
	struct stat st;

	if (fstat(fd, &st) == -1)
		return (-1);
	errno = EINVAL;
	return (S_ISREG(st.st_mode) ? st.st_size : -1);
}

char *
etc_read(const char *path)
{
	char *text = NULL;
	off_t size;
	int fd;

	if ((fd = open(path, O_RDONLY | OPEN_FLAGS)) == -1)
		return (errno == ENOENT ? xstrdup("") : NULL);
	if ((size = regular_size(fd)) != -1 && size <= ETC_SIZE_MAX) {
		text = xcalloc(size + 1, 1);
		if (read(fd, text, size) == -1) {
			free(text);
			text = NULL;
		}
	}
	close(fd);
	return (text);
}

int
etc_write(const char *path, const void *data, size_t len)
{
	off_t size;
	int fd, rv = -1;

	if ((fd = open(path, O_WRONLY | O_CREAT | OPEN_FLAGS, 0644)) == -1)
		return (-1);
	if ((size = regular_size(fd)) != -1 && write_all(fd, data, len) == 0)
		rv = (size_t)size > len ? ftruncate(fd, len) : 0;
	fd_close(&fd);
	return (rv);
}

static struct span
span_of(const char *s)
{
	return ((struct span){ s, strlen(s) });
}

/* Take what comes before the next separator. */
static struct span
span_take(struct span *rest, char separator)
{
	struct span head = *rest;
	const char *end;

	if (rest->p == NULL ||
	    (end = memchr(rest->p, separator, rest->len)) == NULL) {
		*rest = (struct span){ 0 };
		return (head);
	}
	head.len = end - head.p;
	*rest = (struct span){ end + 1, rest->len - head.len - 1 };
	return (head);
}

static int
span_equal(struct span a, struct span b)
{
	return (a.len > 0 && a.len == b.len && memcmp(a.p, b.p, a.len) == 0);
}

static int
span_copy(char *dst, size_t size, struct span s)
{
	if (s.len == 0 || s.len >= size)
		return (-1);
	memcpy(dst, s.p, s.len);
	dst[s.len] = '\0';
	return (0);
}

/* The highest number is no id: to the kernel it means "unchanged". */
static int
span_id(struct span s, uint32_t *id)
{
	uint64_t n = 0;

	for (size_t i = 0; i < s.len; i++)
		if (s.p[i] < '0' || s.p[i] > '9' ||
		    (n = n * 10 + (s.p[i] - '0')) >= UINT32_MAX)
			return (-1);
	*id = n;
	return (s.len == 0 ? -1 : 0);
}

static struct span
field(struct span line, int index)
{
	while (index-- > 0)
		span_take(&line, ':');
	return (span_take(&line, ':'));
}

/*
 * Find key, a name or a number, in passwd or group.  Returns -1 if it has no
 * id.  Otherwise *entry is its line, which is empty if it has none.
 */
static int
find_entry(const char *text, struct span key, uint32_t *id, struct span *entry)
{
	int numeric = span_id(key, id) == 0;
	uint32_t found;

	for (struct span rest = span_of(text); rest.p != NULL;) {
		*entry = span_take(&rest, '\n');
		if ((numeric || span_equal(field(*entry, FIELD_NAME), key)) &&
		    span_id(field(*entry, FIELD_ID), &found) == 0 &&
		    (!numeric || found == *id)) {
			*id = found;
			return (0);
		}
	}
	*entry = (struct span){ 0 };
	if (!numeric)
		*id = 0;
	return (numeric || span_equal(key, span_of("root")) ? 0 : -1);
}

static void
add_groups(struct account *account, const char *group)
{
	struct span line, members, name = span_of(account->name);
	uint32_t gid;

	for (struct span rest = span_of(group); rest.p != NULL;) {
		line = span_take(&rest, '\n');
		/* Most groups have no members. */
		if (line.len == 0 || line.p[line.len - 1] == ':')
			continue;
		for (members = field(line, FIELD_MEMBERS); members.p != NULL;)
			if (span_equal(span_take(&members, ','), name) &&
			    span_id(field(line, FIELD_ID), &gid) == 0 &&
			    gid != account->gid &&
			    account->ngroups < ACCOUNT_GROUPS_MAX)
				account->groups[account->ngroups++] = gid;
	}
}

enum account_result
etc_find_account(struct account *account, const char *spec, const char *passwd,
    const char *group)
{
	struct span group_key = span_of(spec), entry;
	struct span user_key = span_take(&group_key, ':');

	if (find_entry(passwd, user_key, &account->uid, &entry) == -1)
		return (ACCOUNT_NO_USER);
	if (span_copy(account->name, sizeof(account->name),
		field(entry, FIELD_NAME)) == -1)
		snprintf(account->name, sizeof(account->name),
		    account->uid == 0 ? "root" : "%u", account->uid);
	if (span_copy(account->home, sizeof(account->home),
		field(entry, FIELD_HOME)) == -1)
		span_copy(account->home, sizeof(account->home), span_of("/"));
	/* With no account the group is 0, as images expect from Docker. */
	if (span_id(field(entry, FIELD_GID), &account->gid) == -1)
		account->gid = entry.p == NULL ? 0 : account->uid;

	if (group_key.p != NULL &&
	    find_entry(group, group_key, &account->gid, &entry) == -1)
		return (ACCOUNT_NO_GROUP);
	account->groups[0] = account->gid;
	account->ngroups = 1;
	if (group_key.p == NULL)
		add_groups(account, group);
	return (ACCOUNT_FOUND);
}

void
etc_rename_host(struct buf *out, const char *hosts, const char *name)
{
	struct span line;

	if (*hosts == '\0')
		hosts = HOSTS_LOCAL;
	for (struct span rest = span_of(hosts); rest.len > 0;) {
		line = span_take(&rest, '\n');
		if (memmem(line.p, line.len, HOSTS_MARK, strlen(HOSTS_MARK)) !=
		    NULL)
			continue;
		buf_add(out, line.p, line.len);
		buf_add_text(out, "\n");
	}
	buf_add_text(out, HOSTS_OWN);
	buf_add_text(out, name);
	buf_add_text(out, HOSTS_MARK "\n");
}

void
etc_add_assignment(struct buf *out, const char *setting)
{
	size_t len = strspn(setting, NAME_CHARACTERS);

	if (len == 0 || setting[len] != '=' || isdigit((unsigned char)*setting))
		return;
	buf_add(out, setting, len);
	buf_add_text(out, "=\"");
	for (const char *p = setting + len + 1; *p != '\0'; p++) {
		if (strchr("\"$\\`", *p) != NULL)
			buf_add_text(out, "\\");
		buf_add(out, p, 1);
	}
	buf_add_text(out, "\"\n");
}

int
etc_replace_cert(
    struct buf *out, const char *bundle, const char *old, const char *pem)
{
	const char *found;

	/* A chain may have grown around the old one. */
	if (strstr(bundle, pem) != NULL &&
	    (strstr(pem, old) != NULL || strstr(bundle, old) == NULL))
		return (0);
	for (; *old != '\0' && (found = strstr(bundle, old)) != NULL;
	     bundle = found + strlen(old))
		buf_add(out, bundle, found - bundle);
	buf_add_text(out, bundle);
	if (out->len > 0 && out->data[out->len - 1] != '\n')
		buf_add_text(out, "\n");
	buf_add_text(out, pem);
	return (1);
}
