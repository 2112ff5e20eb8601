/*
 * Two of the host's files, as keyd read them.  A line that is odd is skipped.
 */

#include <ctype.h>
#include <string.h>

#include "hostfiles.h"

struct span {
	const char *at, *end;
};

/* Step past a line, and give it without its comment. */
static int
next_line(struct span *text, struct span *line)
{
	const char *p = text->at;

	if (p == text->end)
		return (0);
	while (p < text->end && *p != '\n' && *p != '#')
		p++;
	*line = (struct span){ text->at, p };
	while (p < text->end && *p++ != '\n')
		continue;
	text->at = p;
	return (1);
}

/* A word that is too long comes out empty. */
static int
next_word(struct span *line, char word[HOST_SIZE])
{
	const char *start;
	size_t len;

	while (line->at < line->end && isspace((unsigned char)*line->at))
		line->at++;
	start = line->at;
	while (line->at < line->end && !isspace((unsigned char)*line->at))
		line->at++;
	len = line->at - start < HOST_SIZE ? line->at - start : 0;
	memcpy(word, start, len);
	word[len] = '\0';
	return (line->at > start);
}

void
addresses_add(struct addresses *list, const struct address *address)
{
	for (size_t i = 0; i < list->n; i++)
		if (address_equal(&list->v[i], address))
			return;
	if (list->n < ADDRESSES_MAX)
		list->v[list->n++] = *address;
}

void
hostfiles_nameservers(const char *text, size_t len, struct addresses *list)
{
	struct span rest = { text, text + len }, line;
	struct address address;
	char word[HOST_SIZE];

	while (next_line(&rest, &line))
		if (next_word(&line, word) && strcmp(word, "nameserver") == 0 &&
		    next_word(&line, word) &&
		    address_parse(&address, word) == 0)
			addresses_add(list, &address);
}

void
hostfiles_lookup(
    const char *text, size_t len, const char *name, struct addresses *list)
{
	struct span rest = { text, text + len }, line;
	char first[HOST_SIZE], word[HOST_SIZE];
	struct address address;

	while (next_line(&rest, &line)) {
		next_word(&line, first);
		while (next_word(&line, word))
			if (strcasecmp(word, name) == 0 &&
			    address_parse(&address, first) == 0)
				addresses_add(list, &address);
	}
}
