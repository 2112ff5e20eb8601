#ifndef FIELDS_H
#define FIELDS_H

/*
 * Blanks the values of named JSON fields, at any depth, keeping the length and
 * the syntax: a string becomes stars, a number 0, true or false null, and an
 * object or array empty.  It holds nothing back, and minds nothing between
 * documents, so it serves for JSON lines and server-sent events too.
 */

#include "egress.h"

/* All zeros is the start of a text. */
struct fields {
	enum {
		FIELDS_BETWEEN,
		FIELDS_NAME,   /* in a string, which may prove to be a name */
		FIELDS_COLON,  /* after one that is listed */
		FIELDS_VALUE,  /* after its colon */
		FIELDS_STRING, /* blanking a string... */
		FIELDS_WORD,   /* ...a number or literal... */
		FIELDS_NESTED, /* ...an object or array... */
		FIELDS_QUOTED, /* ...or a string within one */
	} state;
	int escape; /* 1 after a backslash; from 2, the digits of \u */
	unsigned int code;
	size_t depth;
	const char *filler; /* what is left to write over a word */
	char name[JSON_FIELD_MAX + 1];
	size_t name_len;
};

void fields_scan(struct fields *fields, struct redact *const redacts[],
    size_t nredacts, const unsigned char *text, unsigned char *copy,
    size_t len);

#endif
