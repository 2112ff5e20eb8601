/*
 * Redacting JSON fields.  This runs in uplink, on a server's untrusted bytes.
 */

#include <ctype.h>
#include <string.h>

#include "blanker.h"
#include "scrub.h"

/* A name that fills the buffer is longer than any that is listed. */
static void
name_add(struct blanker *f, unsigned int c)
{
	if (f->name_len < sizeof(f->name))
		f->name[f->name_len++] = (char)c;
}

static void
name_add_utf8(struct blanker *f, unsigned int c)
{
	if (c >= 0x800) {
		name_add(f, 0xe0 | c >> 12);
		name_add(f, 0x80 | (c >> 6 & 0x3f));
	} else if (c >= 0x80) {
		name_add(f, 0xc0 | c >> 6);
	}
	name_add(f, c >= 0x80 ? 0x80 | (c & 0x3f) : c);
}

static void
name_escape(struct blanker *f, unsigned char c)
{
	if (f->escape == 1 && c != 'u') {
		/* No listed name holds a control, so any will do for \n. */
		name_add(f, isalpha(c) ? '\n' : c);
		f->escape = 0;
	} else if (f->escape == 1) {
		f->code = 0;
		f->escape++;
	} else {
		f->code = f->code << 4 |
		    ((isdigit(c) ? c - '0' : tolower(c) - 'a' + 10) & 0xf);
		if (++f->escape == 6) {
			name_add_utf8(f, f->code);
			f->escape = 0;
		}
	}
}

static int
name_is_listed(
    const struct blanker *f, struct redact *const redacts[], size_t nredacts)
{
	const struct strings *names;

	for (size_t i = 0; i < nredacts; i++) {
		names = &redacts[i]->json_fields;
		for (size_t j = 0; j < names->n; j++)
			if (strlen(names->v[j]) == f->name_len &&
			    memcmp(names->v[j], f->name, f->name_len) == 0)
				return (1);
	}
	return (0);
}

static void
blanker_between(struct blanker *f, unsigned char c)
{
	f->state = c == '"' ? BLANKER_NAME : BLANKER_BETWEEN;
	f->name_len = 0;
	f->escape = 0;
}

/* Whether c is the quote that ends the string that is being blanked. */
static int
blanker_string_ends(struct blanker *f, unsigned char c)
{
	int escaped = f->escape;

	f->escape = !escaped && c == '\\';
	return (!escaped && c == '"');
}

/* Each of these returns what to write over c, or 0 to leave it. */
static char
blanker_word(struct blanker *f, unsigned char c)
{
	if (!isalnum(c) && c != '-' && c != '+' && c != '.') {
		blanker_between(f, c);
		return (0);
	}
	f->state = BLANKER_WORD;
	return (*f->filler != '\0' ? *f->filler++ : ' ');
}

static char
blanker_value(struct blanker *f, unsigned char c)
{
	if (c == '"') {
		f->state = BLANKER_STRING;
	} else if (c == '{' || c == '[') {
		f->state = BLANKER_NESTED;
		f->depth = 1;
	} else if (!isspace(c)) {
		f->filler = c == 't' || c == 'f' || c == 'n' ? "null" : "0";
		return (blanker_word(f, c));
	}
	return (0);
}

static char
blanker_nested(struct blanker *f, unsigned char c)
{
	if (c == '"') {
		f->state = BLANKER_QUOTED;
	} else if (c == '{' || c == '[') {
		f->depth++;
	} else if ((c == '}' || c == ']') && --f->depth == 0) {
		f->state = BLANKER_BETWEEN;
		return (0);
	}
	return (isspace(c) ? 0 : ' ');
}

void
blanker_scan(struct blanker *f, struct redact *const redacts[], size_t nredacts,
    const unsigned char *text, unsigned char *copy, size_t len)
{
	unsigned char c;
	char over;

	for (size_t i = 0; i < len; i++) {
		c = text[i];
		over = 0;
		switch (f->state) {
		case BLANKER_BETWEEN:
			blanker_between(f, c);
			break;
		case BLANKER_NAME:
			/* No string spans lines: a stray quote ends here. */
			if (c == '\n')
				f->state = BLANKER_BETWEEN;
			else if (f->escape > 0)
				name_escape(f, c);
			else if (c == '\\')
				f->escape = 1;
			else if (c != '"')
				name_add(f, c);
			else
				f->state = name_is_listed(
					       f, redacts, nredacts) ?
				    BLANKER_COLON :
				    BLANKER_BETWEEN;
			break;
		case BLANKER_COLON:
			if (c == ':')
				f->state = BLANKER_VALUE;
			else if (!isspace(c))
				blanker_between(f, c);
			break;
		case BLANKER_VALUE:
			over = blanker_value(f, c);
			break;
		case BLANKER_STRING:
			if (blanker_string_ends(f, c))
				f->state = BLANKER_BETWEEN;
			else
				over = SCRUB_MASK;
			break;
		case BLANKER_WORD:
			over = blanker_word(f, c);
			break;
		case BLANKER_NESTED:
			over = blanker_nested(f, c);
			break;
		case BLANKER_QUOTED:
			if (blanker_string_ends(f, c))
				f->state = BLANKER_NESTED;
			over = ' ';
			break;
		}
		if (over != 0)
			copy[i] = over;
	}
}
