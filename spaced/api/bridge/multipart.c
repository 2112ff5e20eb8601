/* The multipart parser, for the uploads of clients that api has let in. */

#include <stdio.h>
#include <string.h>

#include "multipart.h"

#define DISPOSITION "\r\nContent-Disposition:"

static int
fail(struct multipart *m, const char *error)
{
	m->error = error;
	return (-1);
}

/* Browsers and the SDKs escape three characters so, and never a percent. */
static char
unescape(const char **s)
{
	static const char *const codes[] = { "%22\"", "%0D\r", "%0A\n",
		"\\\\\\", "\\\"\"", NULL };
	size_t len;

	for (const char *const *code = codes; *code != NULL; code++) {
		len = strlen(*code) - 1;
		if (strncmp(*s, *code, len) == 0) {
			*s += len;
			return ((*code)[len]);
		}
	}
	return (*(*s)++);
}

/* Step *s past one `; key=value', copying the value to out. */
static int
next_parameter(const char **s, const char **key, char *out)
{
	int quoted;

	*s += strcspn(*s, ";\r");
	if (**s != ';')
		return (0);
	*key = *s += 1 + strspn(*s + 1, " \t");
	*s += strcspn(*s, "=;\r");
	*s += **s == '=';
	*s += quoted = **s == '"';
	while (**s != '\0' && **s != '\r' && **s != (quoted ? '"' : ';'))
		*out++ = unescape(s);
	*out = '\0';
	return (1);
}

static ssize_t
parse_head(struct multipart *m, const struct buf *in)
{
	char head[MULTIPART_HEAD_MAX], value[MULTIPART_HEAD_MAX];
	size_t len = in->len < sizeof(head) ? in->len : sizeof(head) - 1;
	const char *s, *key;
	char *end;
	int is_file = 0;

	memcpy(head, in->data, len);
	head[len] = '\0';
	if (strncmp(head, "--", 2) == 0) {
		m->state = MULTIPART_DONE;
		return (2);
	}
	if ((end = strstr(head, "\r\n\r\n")) == NULL)
		return (len < sizeof(head) - 1 ?
			0 :
			fail(m, "a part's header is malformed or over 16 KiB"));
	*end = m->filename[0] = '\0';
	if (strncmp(head, "\r\n", 2) != 0 ||
	    (s = strcasestr(head, DISPOSITION)) == NULL)
		return (fail(m, "a part has no Content-Disposition"));
	for (s += strlen(DISPOSITION); next_parameter(&s, &key, value);) {
		if (strncasecmp(key, "name=", 5) == 0)
			is_file = strcmp(value, "file") == 0;
		else if (strncasecmp(key, "filename=", 9) == 0)
			memcpy(m->filename, value, strlen(value) + 1);
	}
	if (!is_file)
		return (fail(m, "every part must be named \"file\""));
	m->state = MULTIPART_DATA;
	return (end + 4 - head);
}

ssize_t
multipart_parse(struct multipart *m, const struct buf *in)
{
	const unsigned char *found;
	char mark[80];
	size_t len;

	if (in->len == 0 || m->state == MULTIPART_DONE)
		return (in->len);
	if (m->state == MULTIPART_HEAD)
		return (parse_head(m, in));
	len = snprintf(mark, sizeof(mark), "%s--%.70s",
	    m->state == MULTIPART_DATA ? "\r\n" : "", m->boundary);
	if (in->len < len)
		return (0);
	if ((found = memmem(in->data, in->len, mark, len)) == in->data) {
		m->state = MULTIPART_HEAD;
		return (len);
	}
	/* The tail may be the beginning of a boundary. */
	return (found != NULL ? (size_t)(found - in->data) : in->len - len + 1);
}
