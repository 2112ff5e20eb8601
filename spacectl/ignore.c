/* Reading a .dockerignore as Docker does, and holding paths against it. */

#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "ignore.h"

#define BOM	    "\xef\xbb\xbf"
#define ANY_FOLDERS "**"

/* The components of a path or a pattern. */
struct words {
	char **v;
	size_t n;
};

struct ignore_rule {
	struct words pattern;
	int is_exception;
};

static void
add_word(struct words *w, const char *word)
{
	w->v = xreallocarray(w->v, w->n + 1, sizeof(*w->v));
	w->v[w->n++] = xstrdup(word);
}

static void
free_words(struct words *w)
{
	while (w->n > 0)
		free(w->v[--w->n]);
	free(w->v);
}

static int
is_any_folders(const struct words *w, size_t i)
{
	return (i < w->n && strcmp(w->v[i], ANY_FOLDERS) == 0);
}

/* "**.o" means such files in any folder, and a last "**" all that is there. */
static struct words
split_pattern(char *text)
{
	struct words w = { 0 };
	char *word;

	while ((word = strsep(&text, "/")) != NULL) {
		if (strcmp(word, "..") == 0 && w.n > 0)
			free(w.v[--w.n]);
		else if (strncmp(word, ANY_FOLDERS, 2) == 0 &&
		    word[2] != '\0') {
			add_word(&w, ANY_FOLDERS);
			add_word(&w, word + 1);
		} else if (*word != '\0' && strcmp(word, ".") != 0)
			add_word(&w, word);
	}
	if (w.n > 0 && is_any_folders(&w, w.n - 1))
		add_word(&w, "*");
	return (w);
}

static char *
trim(char *s)
{
	size_t len = strlen(s);

	while (len > 0 && isspace((unsigned char)s[len - 1]))
		s[--len] = '\0';
	return (s + strspn(s, " \t"));
}

void
ignore_parse(struct ignore *ignore, const char *text)
{
	char *copy = xstrdup(text), *rest = copy, *line;
	struct ignore_rule rule;

	if (strncmp(rest, BOM, strlen(BOM)) == 0)
		rest += strlen(BOM);
	while ((line = strsep(&rest, "\r\n")) != NULL) {
		if (*line == '#')
			continue;
		rule.is_exception = *(line = trim(line)) == '!';
		rule.pattern = split_pattern(trim(line + rule.is_exception));
		if (rule.pattern.n == 0) {
			free_words(&rule.pattern);
			continue;
		}
		ignore->rules = xreallocarray(
		    ignore->rules, ignore->count + 1, sizeof(rule));
		ignore->rules[ignore->count++] = rule;
	}
	free(copy);
}

void
ignore_free(struct ignore *ignore)
{
	while (ignore->count > 0)
		free_words(&ignore->rules[--ignore->count].pattern);
	free(ignore->rules);
	ignore->rules = NULL;
}

static struct words
split_path(const char *path)
{
	char *copy = xstrdup(path), *rest = copy;
	struct words w = { 0 };

	while (rest != NULL)
		add_word(&w, strsep(&rest, "/"));
	free(copy);
	return (w);
}

/*
 * Whether the pattern matches the start of the path.  With is_open, the path
 * may also end first.  Only the last "**" is ever tried afresh, so this takes
 * no more than the product of their lengths.
 */
static int
leads(const struct words *pattern, const struct words *path, int is_open)
{
	size_t p = 0, w = 0, after_any = 0, resume = 0;

	while (p < pattern->n) {
		if (is_any_folders(pattern, p)) {
			after_any = ++p;
			resume = w;
		} else if (w == path->n)
			return (is_open);
		else if (fnmatch(pattern->v[p], path->v[w], 0) == 0) {
			p++;
			w++;
		} else if (after_any == 0)
			return (0);
		else {
			p = after_any;
			w = ++resume;
		}
	}
	return (1);
}

int
ignore_matches(const struct ignore *ignore, const char *path)
{
	struct words w = split_path(path);
	size_t i = ignore->count;

	while (i > 0 && !leads(&ignore->rules[i - 1].pattern, &w, 0))
		i--;
	free_words(&w);
	return (i > 0 && !ignore->rules[i - 1].is_exception);
}

int
ignore_may_spare(const struct ignore *ignore, const char *folder)
{
	struct words w = split_path(folder);
	int may = 0;

	for (size_t i = 0; i < ignore->count && !may; i++)
		may = ignore->rules[i].is_exception &&
		    leads(&ignore->rules[i].pattern, &w, 1);
	free_words(&w);
	return (may);
}
