/* Parsers for the parts of a request.  Some run before its sender is known. */

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/base64.h"
#include "base/record.h"
#include "base/util.h"
#include "form.h"

#define PAIRS_MAX 256

int
form_unescape(char *s)
{
	char *out = s;

	for (; *s != '\0'; s++, out++) {
		if ((*out = *s) != '%')
			continue;
		if (!isxdigit((unsigned char)s[1]) ||
		    !isxdigit((unsigned char)s[2]) ||
		    (*out = strtol((char[]){ s[1], s[2], 0 }, NULL, 16)) ==
			'\0')
			return (-1);
		s += 2;
	}
	*out = '\0';
	return (0);
}

static int
add_pair(json_t *pairs, char *pair)
{
	char *key = strsep(&pair, "=");
	const char *earlier;

	if (form_unescape(key) == -1 ||
	    (pair != NULL && form_unescape(pair) == -1))
		return (-1);
	if ((earlier = record_text_or(pairs, key, NULL)) != NULL &&
	    strcmp(key, "state") != 0)
		return (-1);
	return (json_object_set_new(pairs, key,
	    json_sprintf("%s%s%s", earlier != NULL ? earlier : "",
		earlier != NULL ? "," : "", pair != NULL ? pair : "")));
}

json_t *
form_parse_query(const char *query)
{
	char *copy = xstrdup(query), *rest = copy, *pair;
	json_t *pairs = json_object();

	for (char *plus = copy; (plus = strchr(plus, '+')) != NULL;)
		*plus = ' ';
	for (int n = 0; pairs != NULL && (pair = strsep(&rest, "&")) != NULL;
	     n++) {
		if (n == PAIRS_MAX ||
		    (*pair != '\0' && add_pair(pairs, pair) == -1)) {
			json_decref(pairs);
			pairs = NULL;
		}
	}
	free(copy);
	return (pairs);
}

int
form_parse_time(const char *s, int64_t *ms)
{
	struct tm tm = { 0 };
	int64_t fraction = 0, offset;

	if ((s = strptime(s, "%Y-%m-%dT%H:%M:%S", &tm)) == NULL)
		return (-1);
	if (*s == '.')
		for (int unit = 100; isdigit((unsigned char)*++s); unit /= 10)
			fraction += (*s - '0') * unit;
	if ((s = strptime(s, "%z", &tm)) == NULL || *s != '\0')
		return (-1);
	offset = tm.tm_gmtoff;
	*ms = (timegm(&tm) - offset) * 1000 + fraction;
	return (0);
}

char *
form_parse_user(const char *authorization)
{
	const char *text = authorization + strnlen(authorization, 6);
	struct buf plain = { 0 };
	const unsigned char *colon;
	char *user = NULL;

	if (strncasecmp(authorization, "Basic ", 6) == 0 &&
	    base64_decode(&plain, text, strlen(text)) == 0 && plain.len > 0 &&
	    memchr(plain.data, '\0', plain.len) == NULL &&
	    (colon = memchr(plain.data, ':', plain.len)) != NULL)
		user = xasprintf("%.*s", (int)(colon - plain.data), plain.data);
	buf_free(&plain);
	return (user);
}

int
form_is_type(const char *content_type, const char *type)
{
	return (content_type != NULL &&
	    strcspn(content_type, "; \t") == strlen(type) &&
	    strncasecmp(content_type, type, strlen(type)) == 0);
}

int
form_parse_boundary(const char *content_type, char *boundary, size_t max)
{
	const char *s = strcasestr(content_type, "boundary=");
	size_t len;

	if (s == NULL)
		return (-1);
	s += strlen("boundary=");
	len = *s == '"' ? strcspn(++s, "\"") : strcspn(s, "; \t");
	if (len == 0 || len > max)
		return (-1);
	memcpy(boundary, s, len);
	boundary[len] = '\0';
	return (0);
}

size_t
form_count_values(const unsigned char *text, size_t len)
{
	size_t values = 1;
	int quoted = 0;

	for (size_t i = 0; i < len; i++) {
		if (text[i] == '"')
			quoted = !quoted;
		else if (quoted)
			i += text[i] == '\\';
		else if (text[i] == ',' || text[i] == '[' || text[i] == '{')
			values++;
	}
	return (values);
}

static int
is_empty(const json_t *value)
{
	return (json_is_false(value) ||
	    (json_is_string(value) && json_string_length(value) == 0) ||
	    (json_is_array(value) && json_array_size(value) == 0) ||
	    (json_is_object(value) && json_object_size(value) == 0));
}

/* Whether key, however it is spelt, asks for less when false or empty. */
static int
takes_away(const char *key)
{
	return (strcasestr(key, "internet") != NULL ||
	    strcasestr(key, "group") != NULL || strcasecmp(key, "memory") == 0);
}

static int
holds_only_strings(json_t *value)
{
	const char *key;
	json_t *item;
	size_t i;

	json_array_foreach(value, i, item)
		if (!json_is_string(item))
			return (0);
	json_object_foreach(value, key, item)
		if (!json_is_string(item))
			return (0);
	return (1);
}

/* What value should have been, or NULL if it is. */
static const char *
mismatch(json_t *value, char type)
{
	switch (type) {
	case 's':
		return (json_is_string(value) ? NULL : "a string");
	case 'n':
		return (json_is_integer(value) &&
			    (uint64_t)json_integer_value(value) <= UINT32_MAX ?
			NULL :
			"a whole number from 0 to 4294967295");
	case 'b':
		return (json_is_boolean(value) ? NULL : "true or false");
	case 'o':
		return (json_is_object(value) ? NULL : "an object");
	case 'v':
		return (json_is_array(value) ? NULL : "a list");
	case 'm':
		return (json_is_object(value) && holds_only_strings(value) ?
			NULL :
			"an object of strings");
	default:
		return (json_is_array(value) && holds_only_strings(value) ?
			NULL :
			"a list of strings");
	}
}

static char
type_of(const char *list, const char *key)
{
	size_t len;

	for (; *list != '\0'; list += len + 2 + (list[len + 2] == ' ')) {
		len = strcspn(list, ":");
		if (len == strlen(key) && memcmp(list, key, len) == 0)
			return (list[len + 1]);
	}
	return ('\0');
}

const char *
form_check(json_t *object, const char *list, const char **wanted)
{
	const char *key;
	json_t *value;
	char type;

	*wanted = NULL;
	json_object_foreach(object, key, value) {
		if (json_is_null(value))
			continue;
		if ((type = type_of(list, key)) == '\0' ?
			!is_empty(value) || takes_away(key) :
			(*wanted = mismatch(value, type)) != NULL)
			return (key);
	}
	return (NULL);
}
