/*
 * Reading a push's commands, which are a guest's bytes.  Servers differ in what
 * they make of an odd list, so it is accepted only where none could find
 * another ref or option in it than git does.
 */

#include <sys/param.h>

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ZLIB_CONST
#include <zlib.h>

#include "base/text.h"
#include "base/util.h"
#include "push.h"

#define LENGTH_SIZE  4
#define PACKET_MAX   65520
#define INFLATE_STEP 16384
#define GZIP_WINDOW  (16 + MAX_WBITS)
#define HEX_DIGITS   "0123456789abcdefABCDEF"

enum part {
	PART_COMMANDS,
	PART_CERT_VERSION,
	PART_CERT_HEADER,
	PART_CERT_COMMANDS,
	PART_CERT_SIGNATURE,
	PART_AFTER_CERT,
	PART_OPTIONS,
	PART_PACK,
};

struct reader {
	struct push push; /* first */
	enum push_status status;
	enum part part;
	struct buf in; /* less than a packet, between calls */
	int has_options, has_sideband;
	z_stream *gzip; /* or NULL */
	int gzip_ended;
};

struct push *
push_new(int is_gzip)
{
	struct reader *r = xcalloc(1, sizeof(*r));

	if (is_gzip) {
		r->gzip = xcalloc(1, sizeof(*r->gzip));
		if (inflateInit2(r->gzip, GZIP_WINDOW) != Z_OK)
			fatalx("out of memory");
	}
	return (&r->push);
}

static void
stop_reading(struct reader *r)
{
	if (r->gzip != NULL)
		inflateEnd(r->gzip);
	free(r->gzip);
	r->gzip = NULL;
	buf_free(&r->in);
}

void
push_free(struct push *push)
{
	if (push == NULL)
		return;
	stop_reading((struct reader *)push);
	buf_free(&push->refs);
	buf_free(&push->options);
	free(push);
}

static void
fail(struct reader *r, const char *why)
{
	r->status = PUSH_MALFORMED;
	r->push.error = why;
}

/* The length of the object id with which text begins, or 0. */
static size_t
id_length(const char *text)
{
	size_t len = strspn(text, HEX_DIGITS);

	return (len == 40 || len == 64 ? len : 0);
}

static int
has_control(const char *text)
{
	for (; *text != '\0'; text++)
		if ((unsigned char)*text < ' ' || *text == 0x7f)
			return (1);
	return (0);
}

/* As git-check-ref-format(1), so that no name can lead out of a pattern. */
static int
is_ref(const char *ref)
{
	static const char *const banned[] = { "..", "//", "/.", "@{",
		".lock/" };
	size_t len = strlen(ref);

	if (text_after(ref, "refs/") == NULL || len > PUSH_REF_MAX ||
	    has_control(ref) || strpbrk(ref, " ~^:?*[\\") != NULL ||
	    strchr("/.", ref[len - 1]) != NULL ||
	    strcmp(ref + len - strlen(".lock"), ".lock") == 0)
		return (0);
	for (size_t i = 0; i < nitems(banned); i++)
		if (strstr(ref, banned[i]) != NULL)
			return (0);
	return (1);
}

static void
add_text(struct buf *b, const char *text, size_t len)
{
	buf_add(b, text, len);
	buf_add(b, "", 1);
}

static void
add_id(struct buf *b, const char *id, size_t len)
{
	add_text(b, id, len);
	for (size_t i = b->len - 1 - len; i < b->len; i++)
		b->data[i] = tolower(b->data[i]);
}

static void
read_command(struct reader *r, const char *line)
{
	size_t len = id_length(line);
	const char *new, *ref;

	if (len == 0 || line[len] != ' ' ||
	    id_length(new = line + len + 1) != len || new[len] != ' ') {
		fail(r, "a command of the push is malformed");
		return;
	}
	if (!is_ref(ref = new + len + 1)) {
		fail(r, "the push names a ref that is malformed or too long");
		return;
	}
	add_text(&r->push.refs, ref, strlen(ref));
	add_id(&r->push.refs, line, len);
	add_id(&r->push.refs, new, len);
}

static void
read_option(struct reader *r, const char *option)
{
	if (has_control(option))
		fail(r, "an option of the push holds a control byte");
	else
		add_text(&r->push.options, option, strlen(option));
}

static void
read_capabilities(struct reader *r, char *list)
{
	char *name;

	if (has_control(list))
		fail(r, "the push's capabilities are malformed");
	while ((name = strsep(&list, " ")) != NULL) {
		name[strcspn(name, "=")] = '\0';
		r->has_options |= strcmp(name, "push-options") == 0;
		r->has_sideband |= strcmp(name, "side-band-64k") == 0;
		r->push.takes_report |= strcmp(name, "report-status") == 0 ||
		    strcmp(name, "report-status-v2") == 0;
	}
}

/*
 * git sends capabilities with the first command, and heeds them on any.  A
 * server that does not can only find a ref with a NUL in it, or options for a
 * pack.
 */
static void
read_list_line(struct reader *r, char *line, size_t len)
{
	const char *id = text_after(line, "shallow ");
	int is_first = r->push.refs.len == 0;
	size_t end = strlen(line);

	if (end < len && id == NULL && end + 1 + strlen(line + end + 1) == len)
		read_capabilities(r, line + end + 1);
	else if (end < len)
		fail(r, "the push has capabilities out of place");

	if (is_first && strcmp(line, "push-cert") == 0)
		r->part = PART_CERT_VERSION;
	else if (id == NULL)
		read_command(r, line);
	else if (id_length(id) == 0 || id[id_length(id)] != '\0')
		fail(r, "a shallow line of the push is malformed");
}

/*
 * A server joins a certificate's packets, and takes for commands all from the
 * first blank line to the last line that begins a signature.  So each packet
 * must be one line, and the signature must hold nothing like a command.
 */
static int
read_cert_line(struct reader *r, const char *line)
{
	int begins_signature = text_after(line, "-----BEGIN ") != NULL;

	if (r->part == PART_CERT_SIGNATURE &&
	    strcmp(line, "push-cert-end") == 0) {
		r->part = PART_AFTER_CERT;
		return (0);
	}
	if (has_control(line) || strcmp(line, "push-cert-end") == 0)
		return (-1);
	switch (r->part) {
	case PART_CERT_VERSION:
		r->part = PART_CERT_HEADER;
		return (strcmp(line, "certificate version 0.1") == 0 ? 0 : -1);
	case PART_CERT_HEADER:
		if (*line == '\0')
			r->part = PART_CERT_COMMANDS;
		else if (text_after(line, "push-option ") != NULL)
			read_option(r, text_after(line, "push-option "));
		return (begins_signature ? -1 : 0);
	case PART_CERT_COMMANDS:
		if (begins_signature)
			r->part = PART_CERT_SIGNATURE;
		else
			read_command(r, line);
		return (0);
	default:
		return (begins_signature || strstr(line, " refs/") != NULL ?
			-1 :
			0);
	}
}

static void
read_packet(struct reader *r, const unsigned char *data, size_t len)
{
	static char line[PACKET_MAX];
	int has_newline = len > 0 && data[len - 1] == '\n';

	len -= has_newline;
	memcpy(line, data, len);
	line[len] = '\0';
	if (r->part == PART_COMMANDS)
		read_list_line(r, line, len);
	else if (strlen(line) != len)
		fail(r, "the push has capabilities out of place");
	else if (r->part == PART_OPTIONS)
		read_option(r, line);
	else if (r->part == PART_AFTER_CERT || !has_newline ||
	    read_cert_line(r, line) == -1)
		fail(r, "the push's certificate is malformed");
}

static void
read_flush(struct reader *r)
{
	if (r->part == PART_COMMANDS || r->part == PART_AFTER_CERT)
		r->part = r->has_options ? PART_OPTIONS : PART_PACK;
	else if (r->part == PART_OPTIONS)
		r->part = PART_PACK;
	else
		fail(r, "the push's certificate is malformed");
}

/* Returns 0 if it needs more bytes. */
static int
read_next(struct reader *r)
{
	char digits[LENGTH_SIZE + 1] = "";
	size_t len;

	if (r->in.len < LENGTH_SIZE)
		return (0);
	memcpy(digits, r->in.data, LENGTH_SIZE);

	/* No server can take this for more of the list. */
	if (r->part == PART_PACK) {
		if (strcmp(digits, "PACK") == 0 && r->push.refs.len > 0)
			r->status = PUSH_WHOLE;
		else
			fail(r, "what follows the push's commands is no pack");
		return (1);
	}
	len = strtoul(digits, NULL, 16);
	if (strspn(digits, HEX_DIGITS) != LENGTH_SIZE || len > PACKET_MAX ||
	    (len > 0 && len <= LENGTH_SIZE)) {
		fail(r, "the push is not in git's packets");
		return (1);
	}
	if (r->in.len < len)
		return (0);
	if (len == 0)
		read_flush(r);
	else
		read_packet(r, r->in.data + LENGTH_SIZE, len - LENGTH_SIZE);
	len = MAX(len, LENGTH_SIZE);
	buf_drop(&r->in, len);
	if ((r->push.size += len) > PUSH_LIST_MAX)
		fail(r,
		    "the push's list of refs is over 8 MiB; push fewer at a "
		    "time");
	return (1);
}

static void
read_packets(struct reader *r)
{
	while (r->status == PUSH_PARTIAL && read_next(r))
		continue;
}

static void
read_gzip(struct reader *r, const void *data, size_t len)
{
	z_stream *z = r->gzip;
	int rv;

	z->next_in = data;
	z->avail_in = len;
	while (r->status == PUSH_PARTIAL && !r->gzip_ended) {
		z->next_out = buf_reserve(&r->in, INFLATE_STEP);
		z->avail_out = INFLATE_STEP;
		if ((rv = inflate(z, Z_NO_FLUSH)) == Z_BUF_ERROR)
			return;
		r->in.len += INFLATE_STEP - z->avail_out;
		r->gzip_ended = rv == Z_STREAM_END;
		read_packets(r);
		if (rv != Z_OK && rv != Z_STREAM_END)
			break;
	}
	if (r->status == PUSH_PARTIAL && (z->avail_in > 0 || !r->gzip_ended))
		fail(r, "the push is not one stream of gzip");
}

enum push_status
push_read(struct push *push, const void *data, size_t len, int last)
{
	struct reader *r = (struct reader *)push;

	if (r->status != PUSH_PARTIAL)
		return (r->status);
	if (r->gzip != NULL)
		read_gzip(r, data, len);
	else {
		buf_add(&r->in, data, len);
		read_packets(r);
	}

	/* Deletions have no pack, nor has git's probe before a large push. */
	if (r->status == PUSH_PARTIAL && last) {
		if (r->part == PART_PACK && r->in.len == 0 &&
		    (r->gzip == NULL || r->gzip_ended))
			r->status = PUSH_WHOLE;
		else
			fail(r, "the push ends within its commands");
	}
	if (r->status != PUSH_PARTIAL)
		stop_reading(r);
	return (r->status);
}

const char *
push_next_ref(const struct push *push, const char *ref)
{
	const char *first = (const char *)push->refs.data;

	if (ref == NULL)
		return (push->refs.len > 0 ? first : NULL);
	for (int i = 0; i < 3; i++)
		ref += strlen(ref) + 1;
	return (ref < first + push->refs.len ? ref : NULL);
}

static void
add_packet(struct buf *out, const char *prefix, const void *data, size_t len)
{
	char digits[32];

	snprintf(digits, sizeof(digits), "%04zx%s",
	    LENGTH_SIZE + strlen(prefix) + len, prefix);
	buf_add_text(out, digits);
	buf_add(out, data, len);
}

void
push_report(const struct push *push,
    const char *(*reason)(const char *ref, void *arg), void *arg,
    struct buf *out)
{
	struct buf report = { 0 };
	const char *ref = NULL;
	char *line;
	size_t len;

	add_packet(&report, "unpack ok", "\n", 1);
	while ((ref = push_next_ref(push, ref)) != NULL) {
		line = xasprintf("%s %.1000s\n", ref, reason(ref, arg));
		add_packet(&report, "ng ", line, strlen(line));
		free(line);
	}
	buf_add(&report, "0000", LENGTH_SIZE);
	if (!((const struct reader *)push)->has_sideband)
		buf_add(out, report.data, report.len);
	else {
		for (size_t at = 0; at < report.len; at += len) {
			len = MIN(
			    report.len - at, PACKET_MAX - LENGTH_SIZE - 1);
			add_packet(out, "\1", report.data + at, len);
		}
		buf_add(out, "0000", LENGTH_SIZE);
	}
	buf_free(&report);
}
