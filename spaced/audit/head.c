/*
 * The head file: "VERSION SEQ FIRST SIZE HASH".  Unprivileged.  The record has
 * one length and lies in one sector, so it is replaced whole or not at all, and
 * on a full disk too.
 */

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/units.h"
#include "base/util.h"
#include "head.h"

#define HEAD_VERSION 1
#define RECORD_SIZE  160

static int
next_number(char **rest, uint64_t *n)
{
	const char *word = strsep(rest, " ");

	return (word != NULL ? units_parse_number(word, 0, INT64_MAX, n) : -1);
}

int
head_read(int fd, struct head *head)
{
	char record[RECORD_SIZE] = "", *rest = record;
	uint64_t version, seq, first, size;

	if (pread(fd, record, sizeof(record) - 1, 0) == -1)
		fatal("cannot read audit.head");
	if (next_number(&rest, &version) == -1)
		return (-1);
	if (version > HEAD_VERSION)
		fatalx("audit.head was written by a later release of spaced");
	if (next_number(&rest, &seq) == -1 ||
	    next_number(&rest, &first) == -1 ||
	    next_number(&rest, &size) == -1 || rest == NULL ||
	    strspn(rest, "0123456789abcdef") != HASH_LEN)
		return (-1);
	*head = (struct head){ { seq }, first, size };
	memcpy(head->last.hash, rest, HASH_LEN);
	return (0);
}

int
head_write(int fd, const struct head *head)
{
	char record[RECORD_SIZE];
	int len;

	len = snprintf(record, sizeof(record),
	    "%d %019" PRIu64 " %019" PRIu64 " %019jd %.*s\n", HEAD_VERSION,
	    head->last.seq, head->first, (intmax_t)head->size, HASH_LEN,
	    head->last.hash);
	return (pwrite(fd, record, len, 0) == len ? 0 : -1);
}
