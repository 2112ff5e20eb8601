#ifndef BLANKER_H
#define BLANKER_H

/*
 * Blanks the values of named JSON fields, at any depth, keeping the length and
 * the syntax: a string becomes stars, a number 0, true or false null, and an
 * object or array empty.  It holds nothing back, and minds nothing between
 * documents, so it serves for JSON lines and server-sent events too.
 */

#include "policy/egress.h"

/* All zeros is the start of a text. */
struct blanker {
	enum {
		BLANKER_BETWEEN,
		BLANKER_NAME,	/* in a string, which may prove to be a name */
		BLANKER_COLON,	/* after one that is listed */
		BLANKER_VALUE,	/* after its colon */
		BLANKER_STRING, /* blanking a string... */
		BLANKER_WORD,	/* ...a number or literal... */
		BLANKER_NESTED, /* ...an object or array... */
		BLANKER_QUOTED, /* ...or a string within one */
	} state;
	int escape; /* 1 after a backslash; from 2, the digits of \u */
	unsigned int code;
	size_t depth;
	const char *filler; /* what is left to write over a word */
	char name[JSON_FIELD_MAX + 1];
	size_t name_len;
};

void blanker_scan(struct blanker *blanker, struct redact *const redacts[],
    size_t nredacts, const unsigned char *text, unsigned char *copy,
    size_t len);

#endif
