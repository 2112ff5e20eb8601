/* References to templates, which come from any client; and a builder's text. */

#include <bsd/string.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "ipc/attr.h"
#include "proto/build.h"

#define DIGITS "0123456789"
#define ID_LEN 12
#define PIECE  65536 /* execve(2) takes no argument of twice that */

const char *
reference_built_name(const char *template)
{
	return (text_after(template, BUILT_PREFIX));
}

int
reference_parse(struct reference *r, const char *text)
{
	const char *built = reference_built_name(text);
	size_t len;

	*r = (struct reference){ .has_prefix = built != NULL };
	if (built != NULL)
		text = built;
	if ((len = strcspn(text, ":")) >= sizeof(r->name))
		return (-1);
	memcpy(r->name, text, len);
	if (text[len] == ':') {
		if (!text_is_name(text + len + 1))
			return (-1);
		strlcpy(r->tag, text + len + 1, sizeof(r->tag));
	}
	return (text_is_name(r->name) ? 0 : -1);
}

/* A Dockerfile cannot name an image that has capitals. */
int
reference_is_new_name(const char *name)
{
	return (text_is_name(name) && strlen(name) <= BUILT_NAME_MAX &&
	    name[strspn(name, DIGITS "abcdefghijklmnopqrstuvwxyz._-")] == '\0');
}

int
reference_is_new_tag(const char *tag)
{
	return (text_is_name(tag) &&
	    (strlen(tag) != ID_LEN || strspn(tag, DIGITS "abcdef") != ID_LEN));
}

void
builder_add_text(struct buf *args, const char *text)
{
	char *word;

	for (size_t at = 0, len = strlen(text); at < len; at += PIECE) {
		word = xasprintf("--text=%.*s", PIECE, text + at);
		attr_add_string(args, A_ARG, word);
		free(word);
	}
}
