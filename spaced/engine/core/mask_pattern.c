/*
 * Patterns for secrets in commands.  The text is a client's, and may be in any
 * language, so nothing here tracks a shell's state: a stray quote must not hide
 * a secret further on.  When in doubt, the patterns mark too much.
 */

#include <sys/param.h>

#include <string.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/util.h"
#include "core/mask_pattern.h"

/* clang-format off */
#define WORD_START "(?<![\\w./-])"

/* A name that ends in one of these words. */
#define SECRET_NAME \
	"(?i:[\\w.-]{0,64}?(?:pass(?:word|wd|phrase)|(?<![a-z])pass|pwd|" \
	"secret|token|credentials?|auth|authorization|bearer|cookie|" \
	"signature|(?:api|access|account|app|auth|encryption|functions|" \
	"license|master|private|secret|session|subscription)[_-]?key)\\d?)"

/* Between an option and its value: in argv, in a list, or in a script. */
#define GAP "(?:\\x00|[\"'], ?|(?:[ \\t]|\\\\\\n)++)"

/* The start of a command, and the later words of it. */
#define COMMAND(name) "\\b" name "[ \\x00](?:[^;|&\\n]{0,200}?[ \\x00])??"

/* "-c" or "-lc --"; or "sh", as in: sh -c 'bash -c "$1"' sh SCRIPT. */
#define BEFORE_SCRIPT "(?<![^\\s\\x00])(?:-[a-z]{0,3}c(?:[ \\x00]--)?|sh)"
#define SCRIPT_LOOK 16 /* bytes, enough to hold BEFORE_SCRIPT */

/* A command's output, or a variable alone, says where a secret comes from. */
#define LITERAL "(?!\"?(?:\\$\\(|`|" \
	"\\$\\{?[A-Z_][A-Z\\d_]*+\\}?(?:[\"'\\s\\x00;&|]|\\z)))"

/* What follows is no call and no list, as in a program's text. */
#define NO_CODE "(?![\\w.]*+[(\\[])"

/* Each of these ends where a secret begins.  Group 1 begins its word. */
static const char *const leads[] = {
	/* NAME=value, and name=value where a shell would assign it. */
	"(?<![\\w./$-])()[A-Z_][A-Z\\d_]*+\\+?=(?!=)" LITERAL,
	"(?:\\G(?!\\A)[ \\x00]|[;\\n]|&&|\\|\\||"
	    "(?:" BEFORE_SCRIPT "|(?<!\\w)(?:-e|env|export|local))[ \\x00])"
	    "[ \\t]{0,64}+[\"']?()[A-Za-z_]\\w*+=(?!=)" NO_CODE LITERAL,

	/* password=value, --token=value, and settings with spaces. */
	"(?<![\\w.-])()" SECRET_NAME "=(?!=)" LITERAL,
	"(?<![\\w.-])()" SECRET_NAME "(?:\\\\?[\"']\\] *+| ++)=(?!=) *+"
	    NO_CODE LITERAL,

	/* Headers, JSON and YAML.  An authentication scheme is left. */
	WORD_START "()" SECRET_NAME "\\\\?[\"']?:(?!//|:)[ \\t]*+"
	    "(?i:(?:basic|bearer|digest|negotiate|token) +)?+" LITERAL,
	"\\bBearer +()" LITERAL,

	/* --password value, and a setting after "set". */
	WORD_START "(?:--?(?!-?no-)|(?<=\\bset[ \\x00]))" SECRET_NAME GAP
	    "()(?!--|=)" LITERAL,

	/* npm's settings for one registry: //host/:_authToken value. */
	"/:" SECRET_NAME "[\"']?" GAP "()" LITERAL,

	/* -b name=value is a cookie, however far it is from its "curl". */
	WORD_START "-[A-Za-z]{0,4}b" GAP "()(?=[\"']?[\\w.-]++=)",

	/* -u user:password, but not uid:gid. */
	WORD_START "(?:(?:-[A-Za-z]{0,4}[uU]|--(?:proxy-)?user)" GAP
	    "|--(?:proxy-)?user=|-u)[\"']?()(?!\\d++:\\d++(?:[\\s\\x00]|\\z))"
	    "[\\w.@$\\\\{}/-]{0,128}+:(?!//)" LITERAL,

	/* Short options that only some programs give this meaning. */
	COMMAND("(?:mysql|mariadb)[\\w-]{0,9}") "()-p" LITERAL,
	COMMAND("(?:sshpass|login|mongosh)") "-p" GAP "?()" LITERAL,
	COMMAND("redis-cli") "-a" GAP "()" LITERAL,
	COMMAND("curl") "-b" GAP "?()" LITERAL,
	"\\becho (?:-n )?()(?=[^|\\n\\x00]{1,1024}+\\|[^|;\\n\\x00]{0,200}?"
	    "(?:--password-stdin|--with-token|sudo -S|chpasswd))" LITERAL,

	/* SQL. */
	"(?i:\\b(?:password|identified by)) +()(?=')",
};

/* In each of these, group 1 is the secret. */
static const char *const shapes[] = {
	/* A URL's password, a token in place of its user, and its query. */
	"://[^\\s\\x00/:\\[]*+:(?|([^\\s\\x00/]+)@|"
	    "(?!\\d++/)([^\\s\\x00@\"']{1,256}+)@)",
	"://([^\\s\\x00/:@]{16,}+)(?::[^\\s\\x00/@]*+)?@",
	"(?i:https?)://([^\\s\\x00/:?#]+):?@(?![^\\s\\x00/\"']*?@)",
	"(?<=[^\\s\\x00&])[?&][\\w.%\\[\\]-]++=([^\\s\\x00&#;|)\"']++)",

	/* A key in place of a user, with no password. */
	WORD_START "(?:-u|--user)" GAP "[\"']?([\\w-]{16,}+):",

	/* Tokens whose issuers make them easy to recognize. */
	"(?<![\\w-])((?:gh[oprsu]_|github_pat_|glpat-|sk-|[rs]k_(?:live|test)_|"
	    "xox[abeprs]-|e2b_(?=[\\da-f]{32})|(?:hf|npm)_(?=[^\\W_]{30})|"
	    "pypi-Ag|AIza|AKIA|ASIA)[\\w-]{16,}+|eyJ[\\w-]{8,}+\\.[\\w.-]++)",
	"-----BEGIN [A-Z ]{0,16}PRIVATE KEY-----((?:(?!-----)[^\\x00])++)",
};
/* clang-format on */

/*
 * Returns 1 with the offsets of the match and of group 1, 0 for no match, or
 * -1.  The pattern is compiled at its first use, and kept in *code.
 */
static int
match(pcre2_code **code, const char *pattern, const char *text, size_t len,
    size_t from, const size_t **offsets)
{
	static pcre2_match_data *data;
	PCRE2_SIZE at;
	int rv;

	if (*code == NULL &&
	    (*code = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED,
		 PCRE2_NEVER_UTF, &rv, &at, NULL)) == NULL)
		fatalx("pattern %s: error %d at %zu", pattern, rv, at);
	if (data == NULL && (data = pcre2_match_data_create(2, NULL)) == NULL)
		fatalx("out of memory");
	rv = pcre2_match(*code, (PCRE2_SPTR)text, len, from, 0, data, NULL);
	*offsets = pcre2_get_ovector_pointer(data);
	return (rv > 0 ? 1 : rv == PCRE2_ERROR_NOMATCH ? 0 : -1);
}

/* Whether the argument or quotation after text[opener] is a shell's script. */
static int
is_script(const char *text, size_t opener)
{
	static pcre2_code *code;
	size_t look = MIN(opener, SCRIPT_LOOK);
	const size_t *found;

	return (match(&code, BEFORE_SCRIPT " *\\\\?\\z", text + opener - look,
		    look, 0, &found) == 1);
}

/* Where the quotation that text[opener] opened ends, looking from at. */
static size_t
closer(const char *text, size_t len, size_t opener, size_t at)
{
	int is_nested = opener > 0 && text[opener - 1] == '\\';
	char quote = text[opener];

	for (; at < len && text[at] != '\0'; at++) {
		if (text[at] == quote)
			break;
		if (text[at] != '\\' || at + 1 == len || text[at + 1] == '\0')
			continue;
		if (is_nested && text[at + 1] == quote)
			break;
		at += quote == '"';
	}
	return (at);
}

static int
is_quote(char c)
{
	return (c == '"' || c == '\'');
}

static int
ends_json_value(char c)
{
	return (c == ',' || c == ']' || c == '}');
}

/* Where the shell's word that goes on at text[start] ends. */
static size_t
word_end(const char *text, size_t len, size_t start)
{
	static const char breaks[] = " \t\r\n;&|<>()`"; /* and its NUL */
	size_t at = start, quote;
	int was_quoted = 0;

	while (at < len && strchr(breaks, text[at]) == NULL) {
		quote = at + (text[at] == '\\' && at + 1 < len);
		if (!is_quote(text[quote])) {
			if (was_quoted && ends_json_value(text[at]))
				break;
			at = quote + (text[quote] != '\0');
			was_quoted = 0;
			continue;
		}
		/* At a word's end, a quote closes what the word lies in. */
		if (at > start &&
		    (quote + 1 == len ||
			strchr(breaks, text[quote + 1]) != NULL ||
			ends_json_value(text[quote + 1])))
			break;
		/* As in 'it'\''s'. */
		if (was_quoted && quote > at && text[quote] == '\'') {
			at = quote + 1;
			continue;
		}
		at = closer(text, len, quote, quote + 1);
		if (at < len && text[at] == '\\')
			at++;
		if (at < len && text[at] != '\0')
			at++;
		was_quoted = 1;
	}
	return (at);
}

/*
 * Find where the value at text[at] ends.  If the value's word begins an
 * argument or a quotation, as in "Cookie: a b", the value runs to the end of
 * that.
 */
static size_t
value_end(const char *text, size_t len, size_t word, size_t at)
{
	char opener = word > 0 ? text[word - 1] : '\0';

	if (word == 0)
		return (at + strnlen(text + at, len - at));
	if ((opener == '\0' || is_quote(opener)) &&
	    !is_script(text, word - 1) &&
	    memchr(text + word, opener, at - word) == NULL)
		return (closer(text, len, word - 1, at));
	return (word_end(text, len, at));
}

static void
mark_matches(pcre2_code **code, const char *pattern, int is_lead,
    const char *text, unsigned char *marks, size_t len)
{
	const size_t *found;
	size_t from = 0, start, end;
	int rv;

	while ((rv = match(code, pattern, text, len, from, &found)) == 1) {
		start = is_lead ? found[1] : found[2];
		end = is_lead ? value_end(text, len, found[2], start) :
				found[3];
		memset(marks + start, 1, end - start);
		from = MAX(end, found[1]);
	}
	if (rv == -1)
		memset(marks + from, 1, len - from);
}

void
mask_pattern_mark(const char *text, unsigned char *marks, size_t whole)
{
	static pcre2_code *lead[nitems(leads)], *shape[nitems(shapes)];
	size_t len = MIN(whole, MASK_PATTERN_MAX);

	for (size_t i = 0; i < nitems(leads); i++)
		mark_matches(&lead[i], leads[i], 1, text, marks, len);
	for (size_t i = 0; i < nitems(shapes); i++)
		mark_matches(&shape[i], shapes[i], 0, text, marks, len);
	memset(marks + len, 1, whole - len);
}

int
mask_pattern_is_secret_name(const char *name)
{
	static pcre2_code *code;
	const size_t *found;

	return (match(&code, SECRET_NAME "\\z", name, strlen(name), 0,
		    &found) != 0);
}
